"""The bundled environments. Importing `parenv` registers their Gymnasium ids."""
