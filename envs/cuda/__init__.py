"""The compiled games on a GPU. Nothing here is imported until `device="cuda"` is asked for."""
