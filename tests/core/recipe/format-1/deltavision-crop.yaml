version: 1
input:
  path: cell.dv
  first_focus_um: 1.0
  z_direction: into-sample
  crop:
    y: [2, 26]
microscope: {na: 1.4, immersion_index: 1.515, sample_index: 1.33}
camera:
  hot_pixels:
  - [9, 20]
solver: {iterations: 15}
output: results/deltavision-crop.ome.tif
