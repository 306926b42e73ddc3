"""All that imports MetaDrive or Panda3D. `require_metadrive` must have checked the version first."""
