package agent

// The guest's network is fixed, so it needs no DHCP. Every VM has the same one, to itself.
// It lies in 198.18.0.0/15, which is reserved for benchmarks and so hides no real network.
const (
	GuestMAC     = "02:71:6c:00:00:02"
	GuestAddress = "198.19.255.2"

	// The gateway is netd, and is the resolver too.
	GatewayMAC     = "02:71:6c:00:00:01"
	GatewayAddress = "198.19.255.1"

	PrefixLength = 30

	// MTU is all that the NIC's two features allow: larger frames need more of them.
	MTU = 1500
)
