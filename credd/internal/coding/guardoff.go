//go:build guardoff

package coding

// guardOffCanStillMask has every body decoded for the guest, and not only one that holds a key.
func guardOffCanStillMask(c *checker) bool { return !c.gate.committed }
