spec:
  =(volumes): [{X(nfs): "null"}]
  ^(containers): [{(name): "a*", image: "*:?.* | busybox"}]
