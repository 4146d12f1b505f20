version: 1
input:
  path: ../cell.dv
  axes: null
  positions: null
  crop:
    t: null
    z: null
    y: [2, 18]
    x: null
  simulate: null
  voxel_um: [0.3, 0.1, 0.1]
  first_focus_um: 1.0
  z_direction: into-sample
  background: 138.96484
microscope:
  name: measured
  path: ../bead.dv
  channel: null
  depths_um: null
  voxel_um: null
  z_direction: as-input
  background: auto
  bead_um: 0.0
camera:
  offset: null
  gain: null
  read_noise: null
  dark: ../dark.dv
  flat: ../flat.dv
  saturation: null
  hot_pixels:
  - [9, 20]
  blank: 0.0
  plane_gains: null
operator:
  name: strata
  spacing_um: null
solver:
  name: dv-em
  iterations: 10
  held_out_seed: null
  accelerate: true
  head_start: 15
output: deltavision-calibrated.ome.tif
device: cpu
memory_gb: 19.61
record:
  origin_um: [1.0, 0.2, 0.0]
  voxel_um: [0.3, 0.1, 0.1]
  shape:
    t: 1
    c: 1
    z: 10
    y: 16
    x: 32
  iterations: 10
  methods: Images were restored with refocal 0.1.0, using the operator "strata" (The depth-variant model,
    with one PSF for each plane or interpolated between a few). The stack was sampled at 0.3 x 0.1 x 0.1
    um (z, y, x), from a focus 1 um past the coverslip, moving into the sample. The point-spread function
    was "measured" (A recorded PSF or a field of beads, at one depth or several; path bead.dv). The background
    was taken as 139 counts. The solver "dv-em" (Maximum likelihood for photon counts, by expectation
    maximisation) ran for 10 iterations. The restored voxels measure 0.3 x 0.1 x 0.1 um (z, y, x).
  notes: []
  pixels_left_out:
    channel 0:
      hot: 10
  tiles: [1, 1]
  jobs: 1
  jobs_resumed: 0
  device: cpu
  seconds:
    operator: 0.008
    read: 0.002
    solve: 0.047
    resolve: 0.619
    write: 0.366
    total: 1.05
  peak_memory_gb: 0.143
  predicted_memory_gb: 0.132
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
    /data/cell.dv: sha256:f6614a4f39807a7c59817a406e063893961b99bbf15fd8c6562156a39d8fdcbf
    /data/bead.dv: sha256:bc6b5d3b6112bade15591bf9b010bfaa2b41eea1809320157ec0ad7be943eb4f
    /data/dark.dv: sha256:7b1f017f2bc9c51bbcf980eab40f1321a106b51dbe3c655c1798c287bc56ce9f
    /data/flat.dv: sha256:40b727ccb65806da2f551906f020195e773c3181ddb15ac931c4c2381c8182a9
  fingerprint: 31b8c0d928ca9d1f7010780c
