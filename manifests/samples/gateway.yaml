# The default tenant's Gateway. Set your own class, host name and certificate.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: maas-default-gateway
  namespace: openshift-ingress
spec:
  gatewayClassName: istio
  listeners:
    - name: https
      hostname: maas.example.com
      port: 443
      protocol: HTTPS
      tls:
        certificateRefs: [{name: maas-gateway-tls}]
      allowedRoutes:
        namespaces: {from: All}
