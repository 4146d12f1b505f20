version: 1
input:
  path: stack.tif
  voxel_um: [0.3, 0.1, 0.1]
  first_focus_um: 1.0
  z_direction: into-sample
  crop: {z: [3, 4]}
microscope: {name: widefield, na: 1.4, immersion_index: 1.515, sample_index: 1.33,
  emission_nm: 530}
solver: {iterations: 20}
output: results/plane.ome.tif
