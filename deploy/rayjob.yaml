# For KubeRay 1.6 or later: kubectl apply -f deploy/rayjob.yaml
# To resume, delete the RayJob and apply this again. The claim, with the store and the results, stays.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: amu
spec:
  accessModes: [ReadWriteOnce]  # block storage: LMDB doesn't work on a network filesystem
  resources:
    requests: {storage: 100Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: amu
spec:
  entrypoint: >-
    amu sweep cifar100 --out /amu/quotas --device cuda --grid threshold=0.5,0.7 --grid access-limit=0,5,none
  backoffLimit: 2  # a new cluster resumes from the volume
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: head
              image: YOUR_REGISTRY/amu
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: amu, mountPath: /amu}
          volumes:
            - name: amu
              persistentVolumeClaim: {claimName: amu}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: YOUR_REGISTRY/amu
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
