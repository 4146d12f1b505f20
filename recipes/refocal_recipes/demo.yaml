# A simulated cell in water under an oil objective, restored with the depth-variant model.
input:
  simulate:
    specimen: {name: cell, depths_um: [0.3, 6.5], filaments: 16, shells: 9, spots: 60}
    shape: [44, 128, 128]
    operator: strata            # On voxels half the size of those that restore it.
    peak_counts: 3000
    background_counts: 10
  voxel_um: [0.24, 0.1, 0.1]
  first_focus_um: -1.0
  z_direction: into-sample
  background: 10
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.33
  emission_nm: 530
solver: {name: dv-em, iterations: 100}
output: refocal-demo/cell.ome.tif
