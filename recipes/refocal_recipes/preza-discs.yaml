# Preza and Conchello, Figs. 6 to 9: two discs in xz, and their visibility.
input:
  simulate: {specimen: two-discs, shape: [128, 1, 128], oversample: 1, noise: false}
  voxel_um: [0.06, 0.06, 0.06]
  first_focus_um: -3.0
  z_direction: into-sample
  background: 0
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.33
  emission_nm: 530
  aberrations: none
operator: {name: strata, spacing_um: 0.3}
solver: {name: dv-em, accelerate: false, iterations: 10000}
compare:
  - {label: DV-EM}
  - {label: SI-EM 0 um, operator: {name: convolution, depth_um: 0}}
  - {label: accelerated, solver: {accelerate: true, iterations: 1000}}
figures:
  - {name: restorations, width_um: 3.84}
  - {name: visibility, depths_um: [0.18, 1.04]}
output: preza-discs
