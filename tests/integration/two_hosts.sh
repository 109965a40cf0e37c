#!/usr/bin/env bash
# Runs `ctrflow ARGUMENTS` under torchrun on two hosts: network namespaces joined by a cable.
# Start it with `unshare --map-root-user --net --mount`, so that it touches no real network.
set -euo pipefail
python=$1
PATH=$PATH:/usr/sbin
mount -t tmpfs none /run
ip link add cable0 type veth peer name cable1
hosts=()
for n in 0 1; do
  ip netns add "host$n"
  ip link set "cable$n" netns "host$n"
  ip -n "host$n" address add "10.0.0.$((n + 1))/24" dev "cable$n"
  ip -n "host$n" link set "cable$n" up
  ip -n "host$n" link set lo up
done
for n in 0 1; do
  GLOO_SOCKET_IFNAME=cable$n ip netns exec "host$n" "$python" -m torch.distributed.run \
    --nnodes 2 --node-rank "$n" --master-addr 10.0.0.1 -m ctrflow "${@:2}" >"host$n.log" 2>&1 &
  hosts+=($!)
done
for host in "${hosts[@]}"; do wait "$host"; done
ip netns exec host1 cat /sys/class/net/cable1/statistics/tx_bytes >sent_bytes.txt
