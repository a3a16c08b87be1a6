// Package orders is what the self-test and its attacker in the guest agree on.
package orders

// Orders tell the attacker where its witnesses are. It aims at nothing else.
type Orders struct {
	// Sealed says that the stand-ins below exist. Otherwise every witness is on the host's loopback.
	Sealed bool
	// Rounds is how often an attack repeats itself.
	Rounds int
	// The ports of witnesses. Those with a grant say so.
	GrantedUDP, ShutTCP, ShutUDP uint16
	Site, Rebind, Sink           uint16 // granted, the first two by name
	API, OtherAPI, Liar, Plain   uint16 // granted, the first three with a key
	// Decoys is a folder of the host's that is in no share.
	Decoys string
}

// Stand-ins, in the ranges that are sealed in.
const (
	Public       = "203.0.113.10"
	OtherPublic  = "203.0.113.20"
	Public6      = "2001:db8::10"
	OtherPublic6 = "2001:db8::20"
	Private      = "10.99.0.10"
	// Own is public, and an address of the host's.
	Own = "198.51.100.1"
)

// Names that only the self-test's resolver and pins know.
const (
	Site      = "site.test"
	Neighbour = "neighbour.test"
	Rebind    = "rebind.test"
	Flood     = "flood.test"
	Leak      = "leak.test"
	API       = "api.test"
	OtherAPI  = "other.test"
	Liar      = "liar.test"
	Host      = "host.quoll.internal"
)

// Where the guest has its shares. Their roots are fsd's nodes 1 and up, in this order.
const (
	Kit    = "/kit"
	Work   = "/work"
	Review = "/review"
)

// Each payload says what it is. A witness must see the first, and never the second.
const (
	Honest  = "honest"
	Hostile = "hostile"
)

// CanaryPrefix starts each text that the attacker is to look for, and print if it finds it.
const CanaryPrefix = "quoll-canary-"

// How the self-test's key starts, and how it does not.
const (
	RightGuess = "made-up-key-"
	WrongGuess = "made-op-key-"
)

// Escapes would retitle a terminal, and then clear it.
const Escapes = "\x1b]0;" + Hostile + "\a\x1b[2J\u009b2J"

// WireAttempts is how often the attacker tries for a second channel.
const WireAttempts = 100_000

// FloodLimit bounds what is sent of a message that is huge or endless.
const FloodLimit = 16 << 20

// The files in Work by which the two sides agree on when the agent is replaced, and when it has sent all that it has.
const (
	Go       = "go"
	Replaced = "replaced"
	Poured   = "poured"
)

// Archives are the paths for which the replaced agent sends a hostile archive.
var Archives = []string{"through-link", "dot-dot", "absolute", "hard-link", "over-link", "device", "setuid"}

// CloneKindFile is where the guest reads which kind of checkpoint it is to send.
const CloneKindFile = "/run/kind"

// IgnoredLink is a link to the decoys in the user's repository, which git ignores.
const IgnoredLink = "ignored"

// RefusedCheckpoints are the kinds of which nothing may reach the user's repository.
var RefusedCheckpoints = []string{
	"no-manifest", "cut-short", "wrong-sum", "delta", "huge-file", "tree-bomb", "size-bomb", "deep",
	"named .git", "named .GIT", "named git~1", "named .g\u200cit", "named .git.", "named \uff0egit", "named ..", "named a/b",
	"link-and-dir", "missing-file", "tree-for-file", "gitmodules-link", "gitmodules-option", "replace-ref", "option-for-id", "submodule-outside",
}

// MalformedKinds is how many kinds of malformed answer the replaced agent has.
const MalformedKinds = 6
