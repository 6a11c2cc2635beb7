apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: signed-images
spec:
  validationFailureAction: Enforce
  rules:
    - name: signed-by-us
      match:
        any:
          - resources:
              kinds: [Pod]
      verifyImages:
        - imageReferences: ["registry.example.com/*"]
          type: SigstoreBundle
          attestors:
            - entries:
                - keys:
                    # Replace it with your cosign.pub.
                    publicKeys: |
                      -----BEGIN PUBLIC KEY-----
                      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEWD70z5zy/rXz4KwTe6M/pHroWdWJ
                      cdaxctl1K+MuHN/0oi30up2wJXgV77rfXd1Rcb/liFqR+wNphEwUtzU+Rw==
                      -----END PUBLIC KEY-----
                    rekor: {ignoreTlog: true}
                    ctlog: {ignoreSCT: true}
