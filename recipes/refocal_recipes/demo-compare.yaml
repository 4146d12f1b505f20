# Six ways to restore one dim, simulated cell.
input:
  simulate:
    specimen: {name: cell, depths_um: [0.3, 5], filaments: 10, shells: 5, spots: 30}
    shape: [32, 72, 72]
    peak_counts: 300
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
  aberrations: none
compare:
  - {label: back-projection, solver: back-projection}
  - {label: least squares, solver: least-squares}
  - {label: one PSF, operator: {name: convolution, depth_um: 0}}
  - {label: plain EM, solver: {accelerate: false, iterations: 100}}
  - {label: EM, solver: dv-em}
  - {label: MAP, solver: map}
output: refocal-demo/comparison
