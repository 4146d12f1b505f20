# Simulates a small cell, and restores it with this plugin's three components.
input:
  simulate:
    specimen: cell
    shape: [16, 48, 48]
    oversample: 1
    background_counts: 10
  voxel_um: [0.25, 0.1, 0.1]
  first_focus_um: 0
  z_direction: into-sample
  background: 10
microscope: {name: gaussian-beam, sigma_um: 0.12}
operator: {name: small-kernel, reach: 12}
solver: {name: isra, iterations: 40}
output: out/starter.ome.tif
