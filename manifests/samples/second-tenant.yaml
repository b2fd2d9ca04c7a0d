# A tenant with a Gateway of its own. Its subscriptions go in namespace ai-tenant-research.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: research
  namespace: openshift-ingress
spec:
  gatewayClassName: istio
  listeners:
    - name: https
      hostname: research.example.com
      port: 443
      protocol: HTTPS
      tls:
        certificateRefs: [{name: research-gateway-tls}]
      allowedRoutes:
        namespaces: {from: All}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: AITenant
metadata:
  name: research
  namespace: redhat-ai-gateway-infra
spec:
  gateway: {name: research}
  rbac:
    admins:
      - {kind: Group, name: research-admins}
