# Preza and Conchello, Figs. 3 to 5: an annulus in xz, by depth-variant and space-invariant EM.
input:
  # One row makes the PSFs line-spread functions. As in the paper, there is no noise, and the model
  # that restores the image also forms it.
  simulate: {specimen: annulus, shape: [128, 1, 128], oversample: 1, noise: false}
  voxel_um: [0.06, 0.06, 0.06]
  first_focus_um: -2.4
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
solver: {name: dv-em, accelerate: false, iterations: 5000}
compare:
  - {label: DV-EM, solver: {iterations: 20000}}
  - {label: SI-EM 0 um, operator: {name: convolution, depth_um: 0}}
  - {label: SI-EM 1.2 um, operator: {name: convolution, depth_um: 1.2}}
  - {label: accelerated, solver: {accelerate: true, iterations: 1000}}
figures: [restorations]
output: preza-annulus
