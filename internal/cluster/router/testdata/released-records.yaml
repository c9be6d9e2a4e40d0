- data:
    record: '{"id":"vol-ca978112ca1bbdcafac231b3","kind":"volume","phase":"ready","node":"node2","epoch":3,"detachOwed":true}'
  metadata:
    labels:
      app.kubernetes.io/name: faultcsi
      faultcsi.io/record: volume
      faultcsi.io/settled: "false"
    name: vol-ca978112ca1bbdcafac231b3
- data:
    record: '{"id":"vol-3e23e8160039594a33894f65","kind":"volume","phase":"pending","requester":{"resource":"persistentvolumeclaims","namespace":"shop","name":"data","volume":"pvc-1"},"node":"node1"}'
  metadata:
    labels:
      app.kubernetes.io/name: faultcsi
      faultcsi.io/record: volume
      faultcsi.io/settled: "false"
    name: vol-3e23e8160039594a33894f65
- data:
    record: '{"id":"snap-043a718774c572bd8a25adbe","kind":"snapshot","phase":"deleted","node":"node1","source":"vol-ca978112ca1bbdcafac231b3"}'
  metadata:
    labels:
      app.kubernetes.io/name: faultcsi
      faultcsi.io/record: snapshot
      faultcsi.io/settled: "false"
    name: snap-043a718774c572bd8a25adbe
- data:
    record: '{"id":"group-cd0aa9856147b6c5b4ff2b7d","kind":"group","phase":"ready","epoch":1,"shares":{"node1":["vol-3e23e8160039594a33894f65"],"node2":["vol-ca978112ca1bbdcafac231b3"]}}'
  metadata:
    labels:
      app.kubernetes.io/name: faultcsi
      faultcsi.io/record: group
      faultcsi.io/settled: "true"
    name: group-cd0aa9856147b6c5b4ff2b7d
