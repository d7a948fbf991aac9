- name: among the lowest priority, the least work is lost
  cluster: {teams: {a: 3}, nodes: 3}
  steps:
    - {do: "submit many vc=a pods=4", expect: [place many]}
    - {do: "submit small vc=a pods=4", expect: [place small]}
    - {do: wait 100}
    - {do: submit one vc=a pods=8, expect: [place one]}
    - {do: wait 500}
    - {do: submit fresh vc=a pods=8 priority=1, expect: [place fresh]}
    - {do: dry-run high vc=a pods=8 priority=5, expect: [would evict one, would start]}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict one, hold high]}

- name: a victim that need not go is spared
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit tiny vc=a pods=1, expect: [place tiny]}
    - {do: submit large vc=a pods=7 priority=1, expect: [place large]}
    - {do: submit high vc=a pods=4 priority=5, expect: [evict large, hold high]}

- name: a gang that is stopping anyway is waited for, and a running one spared
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit running vc=a pods=8, expect: [place running]}
    - {do: submit stopping vc=a pods=8 priority=1, expect: [place stopping]}
    - {do: pod stopping-0 terminating}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict stopping, hold high]}

- name: a disruption budget turns the choice
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit old vc=a pods=8, expect: [place old]}
    - {do: wait 100}
    - {do: submit young vc=a pods=8, expect: [place young]}
    - {do: pod young-0 protected}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict old, hold high]}

- name: a hold survives a restart, and ends with its claimant
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit one vc=a pods=8, expect: [place one]}
    - {do: submit two vc=a pods=8, expect: [place two]}
    - {do: "submit high vc=a pods=8,8 priority=5", expect: [evict one, evict two, hold high]}
    - {do: drain one}
    - {do: restart}
    - {do: submit next vc=a pods=8}
    - {do: finish high, expect: [place next]}

- name: a higher claim takes over a hold without a further eviction
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit low vc=a pods=8, expect: [place low]}
    - {do: submit mid vc=a pods=8 priority=1, expect: [evict low, hold mid]}
    - {do: submit top vc=a pods=8 priority=2, expect: [evict mid, hold top]}
    - {do: drain, expect: [start top]}
    - {do: finish top, expect: [place mid]}

- name: a lazy victim runs on where there is idle hardware
  cluster: {teams: {a: 1, b: 1}}
  steps:
    - {do: submit lazy vc=a pods=8 lazy, expect: [place lazy]}
    - {do: submit high vc=a pods=8 priority=5, expect: [demote lazy, place high]}
    - {do: restart}
    - {do: submit owner vc=b pods=8, expect: [evict lazy, hold owner]}

- name: production is never a victim
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit service vc=a pods=8 level=production, expect: [place service]}
    - {do: submit urgent vc=a pods=8 level=production priority=1000}

- name: a gang that may not preempt evicts not even a borrower
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit sweep vc=a pods=8 opportunistic, expect: [lend sweep]}
    - {do: submit polite vc=a pods=8 may_preempt=false}
    - {do: finish sweep, expect: [place polite]}

- name: a minimum runtime holds the claimant off until it is over
  cluster: {teams: {a: 1}, nodes: 1, minRuntimeSeconds: 600}
  steps:
    - {do: submit low vc=a pods=8, expect: [place low]}
    - {do: submit high vc=a pods=8 priority=5, why: {high: [NotEnoughGpus, still protected]}}
    - {do: wait 599}
    - {do: wait 1, expect: [evict low, hold high]}

- name: a victim that never stops is gone around
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit other vc=a pods=8 priority=9, expect: [place other]}
    - {do: submit stuck vc=a pods=8, expect: [place stuck]}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict stuck, hold high]}
    - {do: wait 89}
    - {do: wait 1, expect: [release high], why: {high: [BackingOff]}}
    - {do: finish other}
    - {do: wait 5, expect: [place high], at: {high: [r0-n0]}}

- name: a gang whose binds are refused gives its cells to the next
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: refuse-binds barred}
    - {do: submit barred vc=a pods=8, expect: [place barred]}
    - {do: submit next vc=a pods=8}
    - {do: wait 60, expect: [release barred, place next]}
    - {do: refuse-binds}
    - {do: wait 5}
    - {do: finish next, expect: [place barred]}

- name: a claimant takes its victim's place, and no borrower's besides
  cluster: {teams: {a: 1, b: 1}}
  steps:
    - {do: submit low vc=a pods=8, expect: [place low], at: {low: [r0-n0]}}
    - {do: wait 100}
    - {do: submit sweep vc=b pods=8 opportunistic, expect: [lend sweep]}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict low, hold high], at: {high: [r0-n0]}}

- name: a claimant waits for its victim though another team's node is idle
  cluster: {teams: {a: 1, b: 1}}
  steps:
    - {do: submit low vc=a pods=8, expect: [place low]}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict low, hold high]}
    - {do: submit other vc=b pods=8, expect: [place other]}
    - {do: drain, expect: [start high]}

- name: a claimant goes elsewhere if its victim's node is down
  cluster: {teams: {a: 1}}
  steps:
    - {do: submit low vc=a pods=8, expect: [place low]}
    - {do: node r0-n0 ready=false}
    - {do: submit high vc=a pods=8 priority=5, expect: [evict low, place high], at: {high: [r0-n1]}}

- name: a claimant that another team kept from a rack preempts once the rack is free
  cluster: {teams: {a: 2, b: 2}, racks: 2}
  steps:
    - {do: submit low1 vc=a pods=8, expect: [place low1]}
    - {do: submit left vc=b pods=8, expect: [place left]}
    - {do: submit low2 vc=a pods=8, expect: [place low2]}
    - {do: submit right vc=b pods=8, expect: [place right]}
    - {do: "submit ring vc=a pods=8,8 within=RACK priority=5"}
    - {do: finish left, expect: [evict low1, evict low2, hold ring]}

- name: victims of another SKU are no part of the explanation
  cluster: {teams: {a: {NODE: 1, V-NODE: 1}}, nodes: 1, v100: 1}
  steps:
    - {do: submit equal vc=a pods=8 cell=A100 priority=5, expect: [place equal]}
    - {do: submit low vc=a pods=4 cell=V100, expect: [place low]}
    - {do: submit high vc=a pods=4 cell=A100 priority=5, why: {high: [NotEnoughGpus]}}

- name: the GPUs of a victim that never stopped are not given out with its next victim's
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: "submit elastic vc=a pods=2 most=4 only=0,1,2,3", expect: [place elastic, grant elastic, grant elastic, grant elastic]}
    - {do: submit rigid vc=a pods=2, expect: [shrink elastic, hold rigid], gpus: {rigid: [6, 7]}}
    - {do: wait 90, expect: [release rigid]}
    - {do: submit quad vc=a pods=4 priority=1, expect: [shrink elastic, shrink elastic, hold quad], gpus: {quad: [2, 3, 4, 5]}}
