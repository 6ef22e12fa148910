#!/usr/bin/env bash
# What `make demo` runs. It leaves a fleet running in .demo/, replacing the last demo's.
set -euo pipefail
cd "$(dirname "$0")/../.."

dir=.demo
patience=--timeout=2m

say() { printf '\n== %s\n' "$*"; }

# on CLUSTER ARGS... shows a kubectl command and runs it.
on() {
	local cluster=$1
	shift
	printf '\n[%s] $ kubectl %s\n' "$cluster" "$*"
	"$dir/bin/kubectl" --kubeconfig "$dir/$cluster.kubeconfig" --cache-dir "$dir/kubectl-cache" "$@"
}

# fleet ARGS... does the same for the plugin, on the hub.
fleet() {
	printf '\n[hub] $ kubectl fleet %s\n' "$*"
	PATH="$PWD/bin:$PATH" KUBECONFIG="$dir/hub.kubeconfig" "$dir/bin/kubectl" fleet "$@"
}

say "Starting a hub and three members: real control planes, with simulated nodes"
bin/localfleet down --dir "$dir" >/dev/null
bin/localfleet up --members 3 --dir "$dir" >/dev/null
trap 'echo "The demo did not finish. Logs are in $dir/logs. Stop the fleet with: bin/localfleet down --dir $dir" >&2' EXIT
on hub get memberclusters -L env,region

say "Placing an app on every member"
on hub apply -f examples/demo/app.yaml -f examples/demo/placement.yaml
fleet rollout status shop "$patience"
fleet status
fleet explain shop
for member in member-1 member-2 member-3; do
	on "$member" -n shop get deployment web
done

say "Breaking it on member-2"
on member-2 -n shop delete deployment web

say "Its agent sees the loss and repairs it"
on member-2 -n shop wait deployment/web --for=create "$patience"
on member-2 -n shop wait deployment/web --for=condition=Available "$patience"
on member-2 -n shop get deployment web
fleet rollout status shop "$patience"

say "Rolling out an image that never starts: the rollout halts at the first member"
on hub -n shop set image deployment/web web=nginx:broken
on hub wait crp/shop --for=jsonpath='{.status.summary.reason}=ResourceNotAvailableYet' "$patience"
fleet status shop

say "Going back"
fleet rollout undo shop
fleet rollout status shop "$patience"
fleet rollout history shop

trap - EXIT
say "The fleet is still running. Things to try:"
cat <<NEXT

  export PATH="\$PWD/bin:\$PWD/$dir/bin:\$PATH" KUBECONFIG="\$PWD/$dir/hub.kubeconfig"

  # The hub still has the bad image. Correct it, and see the members follow.
  kubectl -n shop set image deployment/web web=nginx:1.30
  kubectl fleet rollout status shop
  kubectl --kubeconfig $dir/member-1.kubeconfig -n shop get pods

  # See what draining a member would do.
  kubectl fleet drain member-2 --dry-run

  # Take a member away, and bring it back.
  bin/localfleet stop member-3 --dir $dir
  bin/localfleet start member-3 --dir $dir

To stop everything:

  bin/localfleet down --dir $dir
NEXT
