- name: a borrower leaves before the owner starts
  cluster: {teams: {a: 1, b: 0}, nodes: 1}
  steps:
    - {do: submit sweep vc=b pods=8 opportunistic, expect: [lend sweep]}
    - {do: dry-run bert vc=a pods=8, expect: [would evict sweep, would start]}
    - do: submit bert vc=a pods=8
      expect: [evict sweep, hold bert]
      why: {bert: [WaitingForVictims, sweep-0]}
    - {do: drain, expect: [start bert]}

- name: an idle cell is taken before a borrowed one, even by splitting a rack
  cluster: {teams: {a: 2, b: 2}, racks: 2}
  steps:
    - {do: "submit all vc=b pods=8,8 opportunistic", expect: [lend all], at: {all: [r1-n0, r1-n1]}}
    - {do: submit first vc=a pods=8, expect: [place first], at: {first: [r0-n0]}}
    - {do: submit beside vc=b pods=8 opportunistic, expect: [lend beside], at: {beside: [r0-n1]}}
    - {do: finish all}
    - {do: submit second vc=a pods=8, expect: [place second], at: {second: [r1-n0]}}

- name: borrowers keep away from guaranteed work
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit own vc=a pods=1, expect: [place own], at: {own: [r0-n0]}}
    - {do: submit far vc=a pods=8 opportunistic, expect: [lend far], at: {far: [r0-n1]}}
    - {do: submit near vc=a pods=1 opportunistic, expect: [lend near], gpus: {near: [4]}}

- name: the borrower that loses the least work goes
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit old vc=a pods=8 opportunistic, expect: [lend old]}
    - {do: wait 600}
    - {do: submit young vc=a pods=8 opportunistic, expect: [lend young]}
    - {do: finish old}
    - {do: wait 600}
    - {do: submit newest vc=a pods=8 opportunistic, expect: [lend newest]}
    - {do: submit owner vc=a pods=8, expect: [evict newest, hold owner]}

- name: a borrower that took the CPUs gives them back too
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit greedy vc=a pods=1 cpu=90 opportunistic, expect: [lend greedy]}
    - {do: submit owner vc=a pods=4 cpu=40, expect: [evict greedy, hold owner]}
    - {do: drain, expect: [start owner]}

- name: idle GPUs go to the team that has borrowed the least for its weight
  cluster: {teams: {a: 0, b: 0, c: 1}, nodes: 1, virtualClusters: {b: {weight: 3}}}
  steps:
    - {do: submit owner vc=c pods=8, expect: [place owner]}
    - {do: submit a1 vc=a pods=2 opportunistic, why: {a1: [NoIdleGpus]}}
    - {do: submit a2 vc=a pods=2 opportunistic}
    - {do: submit b1 vc=b pods=2 opportunistic}
    - {do: submit b2 vc=b pods=2 opportunistic}
    - {do: submit b3 vc=b pods=2 opportunistic}
    - {do: finish owner, expect: [lend a1, lend b1, lend b2, lend b3]}

- name: a burst becomes guaranteed where it runs
  cluster: {teams: {a: 1, b: 1}}
  steps:
    - {do: submit first vc=a pods=8, expect: [place first]}
    - {do: submit second vc=a pods=8 burst, expect: [lend second], at: {second: [r0-n1]}}
    - {do: submit third vc=a pods=8}
    - {do: finish first, expect: [promote second]}
    - {do: submit owner vc=b pods=8, expect: [place owner], at: {owner: [r0-n0]}}

- name: a burst inside another team's cell has its own to return to
  cluster: {teams: {a: 1, b: 1}}
  steps:
    - {do: submit first vc=a pods=8, expect: [place first]}
    - {do: submit half vc=b pods=4, expect: [place half]}
    - {do: submit guest vc=a pods=4 burst job, expect: [lend guest], at: {guest: [r0-n1]}}
    - {do: finish first, expect: [standby guest]}
    - {do: submit sweep vc=b pods=8 opportunistic, expect: [lend sweep], at: {sweep: [r0-n0]}}
    - {do: submit rest vc=b pods=4, expect: [evict guest, place rest, evict sweep, hold guest]}
    - {do: drain, expect: [start guest], at: {guest: [r0-n0]}}

- name: production never runs on borrowed cells
  cluster: {teams: {a: 1, b: 1}, burst: true}
  steps:
    - {do: submit first vc=a pods=8 level=production, expect: [place first]}
    - {do: submit second vc=a pods=8 level=production, why: {second: [NotEnoughGpus]}}
    - {do: submit third vc=a pods=8, expect: [lend third]}

- name: of the borrowers on one node, the one that loses the least work goes
  cluster: {teams: {a: 1}, nodes: 1}
  steps:
    - {do: submit old vc=a pods=4 opportunistic, expect: [lend old]}
    - {do: wait 600}
    - {do: submit young vc=a pods=4 opportunistic, expect: [lend young]}
    - {do: submit owner vc=a pods=4, expect: [evict young, hold owner]}

- name: a disruption budget turns the choice between borrowers in one rack
  cluster: {teams: {a: {RACK: 1}}}
  steps:
    - {do: submit old vc=a pods=8 opportunistic, expect: [lend old]}
    - {do: wait 600}
    - {do: submit young vc=a pods=8 opportunistic, expect: [lend young]}
    - {do: pod young-0 protected}
    - {do: submit owner vc=a pods=8, expect: [evict old, hold owner]}

- name: a second borrower is not evicted where the first leaves room enough
  cluster: {teams: {a: 3}, nodes: 3}
  steps:
    - {do: "submit wide vc=a pods=8,8 opportunistic", expect: [lend wide]}
    - {do: submit narrow vc=a pods=8 opportunistic, expect: [lend narrow]}
    - {do: "submit owner vc=a pods=8,8", expect: [evict wide, hold owner]}

- name: a team packs its nodes even at a borrower's cost
  cluster: {teams: {a: 2}}
  steps:
    - {do: submit first vc=a pods=4, expect: [place first]}
    - {do: submit far vc=a pods=8 opportunistic, expect: [lend far]}
    - {do: submit near vc=a pods=4 opportunistic, expect: [lend near]}
    - {do: finish far}
    - {do: submit second vc=a pods=4, expect: [evict near, hold second]}
