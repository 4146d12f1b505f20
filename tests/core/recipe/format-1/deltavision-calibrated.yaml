version: 1
input:
  path: cell.dv
  first_focus_um: 1.0
  z_direction: into-sample
  crop:
    y: [2, 18]
microscope: {name: measured, path: bead.dv}
camera: {dark: dark.dv, flat: flat.dv}
solver: {iterations: 10}
output: results/deltavision-calibrated.ome.tif
