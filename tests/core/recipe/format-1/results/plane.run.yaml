version: 1
input:
  path: ../stack.tif
  axes: null
  positions: null
  crop:
    t: null
    z: [3, 4]
    y: null
    x: null
  simulate: null
  voxel_um: [0.3, 0.1, 0.1]
  first_focus_um: 1.0
  z_direction: into-sample
  background: 239.0972
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.33
  vectorial: false
  coverslip_um: 170.0
  coverslip_index: 1.515
  design_coverslip_um: null
  design_coverslip_index: null
  design_immersion_index: null
  working_distance_um: null
  emission_nm: 530.0
  excitation_nm: null
camera:
  offset: null
  gain: null
  read_noise: null
  dark: null
  flat: null
  saturation: null
  hot_pixels: []
  blank: 0.0
  plane_gains: null
operator:
  name: strata
  spacing_um: null
solver:
  name: dv-em
  iterations: 20
  held_out_seed: null
  accelerate: true
  head_start: 15
output: plane.ome.tif
device: cpu
memory_gb: 19.77
record:
  origin_um: [1.4192059, 0.0, 0.0]
  voxel_um: [0.2379325, 0.1, 0.1]
  shape:
    t: 1
    c: 1
    z: 1
    y: 32
    x: 32
  iterations: 20
  methods: 'Images were restored with refocal 0.1.0, using the operator "strata" (The depth-variant model,
    with one PSF for each plane or interpolated between a few). The stack was sampled at 0.3 x 0.1 x 0.1
    um (z, y, x), from a focus 1 um past the coverslip, moving into the sample. The point-spread function
    was "widefield" (Even illumination and a camera: the Gibson-Lanni PSF, at every depth; na 1.4, immersion_index
    1.515, sample_index 1.33, emission_nm 530). The background was estimated as 239.1 counts. The solver
    "dv-em" (Maximum likelihood for photon counts, by expectation maximisation) ran for 20 iterations.
    The restored voxels measure 0.2379 x 0.1 x 0.1 um (z, y, x).'
  notes: []
  pixels_left_out: {}
  tiles: [1, 1]
  jobs: 1
  jobs_resumed: 0
  device: cpu
  seconds:
    operator: 0.013
    read: 0.0
    solve: 0.024
    resolve: 0.028
    write: 0.037
    total: 0.105
  peak_memory_gb: 0.124
  predicted_memory_gb: 0.13
  versions:
    refocal: 0.1.0
    python: 3.11.7
    numpy: 2.4.6
    scipy: 1.17.1
    tifffile: 2026.3.3
  plugins:
  - operators (refocal 0.1.0)
  - psf (refocal 0.1.0)
  - recipes (refocal 0.1.0)
  - solvers (refocal 0.1.0)
  input_hashes:
    /data/stack.tif: sha256:c3ea591e668957b90e1ef19b1906ab6fe454b24c9fa3e6ed2ddcf63d031fcb0c
  fingerprint: 1579628f19936111c3d0f8da
