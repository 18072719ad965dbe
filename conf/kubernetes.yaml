# Three servers. Build the image from the Dockerfile, and name it below.
apiVersion: v1
kind: Service
metadata: {name: ironkeeper-peers}
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app: ironkeeper}
  ports: [{name: quorum, port: 2888}, {name: election, port: 3888}]
---
apiVersion: v1
kind: Service
metadata: {name: ironkeeper}
spec:
  selector: {app: ironkeeper}
  ports: [{name: client, port: 2181}, {name: metrics, port: 7000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ironkeeper}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: ironkeeper}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ironkeeper}
spec:
  serviceName: ironkeeper-peers
  replicas: 3
  # None is ready until two have started.
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: ironkeeper}}
  template:
    metadata: {labels: {app: ironkeeper}}
    spec:
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app: ironkeeper}}
      containers:
        - name: ironkeeper
          image: ironkeeper
          imagePullPolicy: IfNotPresent
          command:
            - bash
            - -c
            - ZOO_MY_ID=$[${HOSTNAME##*-} + 1] exec docker-entrypoint.sh zkServer.sh start-foreground
          env:
            - {name: ZOO_DATA_LOG_DIR, value: /data}
            - {name: ZOO_ADMINSERVER_ENABLED, value: "false"}
            - name: ZOO_SERVERS
              value: >-
                server.1=ironkeeper-0.ironkeeper-peers:2888:3888;2181
                server.2=ironkeeper-1.ironkeeper-peers:2888:3888;2181
                server.3=ironkeeper-2.ironkeeper-peers:2888:3888;2181
            - name: ZOO_CFG_EXTRA
              value: >-
                quorumListenOnAllIPs=true
                metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          # The first start may convert Java's data, and the port opens only after that.
          startupProbe: {httpGet: {path: /healthz, port: 7000}, periodSeconds: 2, failureThreshold: 1800}
          livenessProbe: {httpGet: {path: /healthz, port: 7000}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 7000}, periodSeconds: 2}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
