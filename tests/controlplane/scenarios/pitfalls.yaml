- name: a large job is not starved by small ones
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit one vc=a pods=7, expect: [place one]}
    - {do: submit two vc=a pods=7, expect: [place two]}
    - {do: "submit large vc=a pods=8,8"}
    - {do: submit small vc=a pods=1}
    - {do: finish one}
    - {do: restart}
    - {do: submit later vc=a pods=1}
    - {do: finish two, expect: [place large]}

- name: nobody is evicted where no node can be cleared
  cluster: {teams: {a: 4}, nodes: 4}
  steps:
    - {do: "submit services vc=a pods=6,6,6,6 level=production", expect: [place services]}
    - {do: "submit trials vc=a pods=2,2 level=experiment", expect: [place trials]}
    - {do: "submit others vc=a pods=2,2 level=experiment", expect: [place others]}
    - do: submit whole vc=a pods=8 level=production
      why: {whole: [Fragmented, needs 1 whole node, too scattered for its shape]}

- name: victims do not slip back in
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit A vc=a pods=8 opportunistic, expect: [lend A]}
    - {do: submit B vc=a pods=8 opportunistic, expect: [lend B]}
    - {do: "submit owner vc=a pods=8,8", expect: [evict B, evict A, hold owner]}
    - {do: drain A}
    - {do: submit A vc=a pods=8 opportunistic}
    - {do: wait 60}
    - {do: drain B, expect: [start owner]}

- name: equals do not evict each other
  cluster: {teams: {a: 1, b: 0}, nodes: 1}
  steps:
    - {do: submit first vc=a pods=8, expect: [place first]}
    - {do: submit second vc=a pods=8}
    - {do: submit ours vc=a pods=8 opportunistic}
    - {do: submit theirs vc=b pods=8 opportunistic}
    - {do: wait 200000}
    - {do: finish first, expect: [place second]}
    - {do: finish second, expect: [lend ours]}
    - {do: wait 200000}
    - {do: finish ours, expect: [lend theirs]}

- name: a restart does not revive finished work
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit done vc=a pods=4, expect: [place done]}
    - {do: finish done}
    - {do: restart}
    - {do: submit whole vc=a pods=8, expect: [place whole]}

- name: a terminating pod keeps its GPUs
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit first vc=a pods=8, expect: [place first]}
    - {do: submit second vc=a pods=8}
    - {do: pod first-0 terminating}
    - {do: wait 600}
    - {do: drain, expect: [place second]}

- name: a replaced member returns to its place
  cluster: {teams: {a: 4}, racks: 2}
  steps:
    - {do: "submit ring vc=a pods=8,8 within=RACK", expect: [place ring], at: {ring: [r0-n0, r0-n1]}}
    - {do: finish ring-0}
    - {do: "submit ring vc=a pods=8,8 within=RACK only=0", at: {ring: [r0-n0, r0-n1]}}
    - {do: wait 600, why: {ring: [Running, 16 GPUs]}}

- name: a node that is made again still has its pods
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit six vc=a pods=6, expect: [place six]}
    - {do: delete-node r0-n0}
    - {do: restart empty, expect: [adopt six]}
    - {do: node r0-n0}
    - {do: submit four vc=a pods=4}
    - {do: finish six, expect: [place four]}

- name: a name that is used again is another gang
  cluster: {teams: {a: 2}}
  steps:
    - {do: "submit train vc=a pods=4,4 owner=old", expect: [place train]}
    - {do: finish train-0}
    - {do: pod train-1 terminating}
    - {do: "submit train vc=a pods=4,4 owner=new only=0", expect: [place train]}
    - {do: drain, at: {train: [r0-n1]}, size: {train: 2}}

- name: a gang goes around a bad node in each rack, unless it needs one rack
  cluster: {teams: {a: {RACK: 2}}, racks: 2}
  steps:
    - {do: node r0-n0 ready=false}
    - {do: node r1-n1 ready=false}
    - {do: "submit tight vc=a pods=8,8 within=RACK", why: {tight: [BadHardware]}}
    - {do: "submit loose vc=a pods=8,8", expect: [place loose], at: {loose: [r0-n1, r1-n0]}}

- name: one SKU does not block another
  cluster: {teams: {a: {NODE: 1, V-NODE: 1}}, nodes: 1, v100: 1}
  steps:
    - {do: submit full vc=a pods=8 cell=A100, expect: [place full]}
    - {do: submit head vc=a pods=8 cell=A100}
    - {do: submit other vc=a pods=1 cell=V100, expect: [place other]}
    - {do: submit behind vc=a pods=1 cell=A100}
    - {do: finish full, expect: [place head]}
