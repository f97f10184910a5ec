package store

// RecordedKeys names the entry of [KeyBucket] that lists the keys of a purpose as the audit log last recorded them.
// It holds only public keys, and ids of secret ones.
func RecordedKeys(purpose string) string { return "recorded." + purpose }
