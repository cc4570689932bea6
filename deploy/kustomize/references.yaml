# Kustomize does not know that a FlowSchema names an account, and would leave it in the old namespace.
nameReference:
  - kind: ServiceAccount
    fieldSpecs:
      - kind: FlowSchema
        path: spec/rules/subjects/serviceAccount
