# These names are fixed by E2B's SDKs, so they are kept apart from Sluice's own and from its lint rules.
version: v2
