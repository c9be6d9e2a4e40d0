#!/bin/sh
# Adds an entry to the ledger in $NAMESPACE, as a client would. It passes if the answer has every
# entry that was ever acknowledged, and nothing that was never sent. It knows nothing of the flaws.
set -eu
cd "${STATE_DIR:?set it to an empty directory, in which the check remembers what it sent}"
touch sent acknowledged

# The time keeps it apart from the entries of an earlier run, which a running workload still has.
entry=entry-$(date +%s)-$(($(wc -l <sent)))
echo "$entry" >>sent
kubectl get --raw "/api/v1/namespaces/$NAMESPACE/pods/ledger-0:8080/proxy/cgi-bin/ledger/add/$entry" >answer
echo "$entry" >>acknowledged

# The first answer shows what was there already.
[ -e began ] || { tee -a sent <answer >>acknowledged && touch began; }

export LC_ALL=C # so that grep takes any bytes
if grep -avxFf sent answer | grep -aq .; then
	echo "the ledger gave wrong data as if it were right"
	exit 1
fi
# Some faults destroy even synced data, which one copy cannot outlive. Wrong data is a flaw even then.
if [ -z "${MAY_LOSE_DATA-}" ] && lost=$(sort -u acknowledged | grep -cvxFf answer); then
	echo "acknowledged entries are lost: $lost"
	exit 1
fi
