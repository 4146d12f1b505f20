# The question that Preza and Conchello leave open: how many strata does their annulus need?
input:
  simulate:
    specimen: annulus
    shape: [128, 1, 128]
    operator: strata            # One PSF for each plane, on voxels half the size.
    peak_counts: 10000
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
solver: {name: dv-em, iterations: 200}
compare:
  - {label: one PSF, operator: {name: convolution, depth_um: 1.2}}
  - {label: 1 stratum, operator: {spacing_um: 2.4}}
  - {label: 2 strata, operator: {spacing_um: 1.2}}
  - {label: 4 strata, operator: {spacing_um: 0.6}}
  - {label: 8 strata, operator: {spacing_um: 0.3}}
  - {label: 16 strata, operator: {spacing_um: 0.15}}
  - {label: every plane}
figures:
  - {name: strata-count, thickness_um: 2.4}
output: preza-strata
