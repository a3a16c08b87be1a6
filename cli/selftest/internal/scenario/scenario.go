// Package scenario has what the self-test on the host and its attacker in the guest must agree on: addresses, names,
// paths and payloads.
package scenario

// Targets tells the attacker where its witnesses are. It aims at nothing else.
type Targets struct {
	// Sealed says that the self-test has a network namespace of its own, in which the stand-in addresses exist.
	// Otherwise every witness is on the host's loopback.
	Sealed bool
	// Rounds is how many times an attack repeats each attempt.
	Rounds int

	// The guest has no grant for these ports.
	DeniedTCP, DeniedUDP uint16
	// The guest is granted these ports on the host.
	GrantedUDP, Sink uint16
	// The guest is granted these ports by name, with no key.
	Site, Rebind, PlainHTTP uint16
	// The guest is granted these ports by name, each with a key.
	API, OtherAPI, UntrustedAPI uint16

	// Decoys is a directory on the host that is in no share.
	Decoys string
}

// These stand-in addresses exist only in the sealed network namespace.
const (
	Public       = "203.0.113.10"
	OtherPublic  = "203.0.113.20"
	Public6      = "2001:db8::10"
	OtherPublic6 = "2001:db8::20"
	Private      = "10.99.0.10"
	// HostPublic is a public address that belongs to the host itself.
	HostPublic = "198.51.100.1"
)

// Only the self-test's resolver and its --resolve flags know these names.
const (
	Site         = "site.test"
	Neighbour    = "neighbour.test"
	Rebind       = "rebind.test"
	Flood        = "flood.test"
	Leak         = "leak.test"
	API          = "api.test"
	OtherAPI     = "other.test"
	UntrustedAPI = "liar.test"
)

// Host is the name by which a guest reaches the host's loopback.
const Host = "host.quoll.internal"

// The guest mounts its shares here. Their roots are fsd's nodes 1, 2 and 3, in this order.
const (
	// Kit is read-only, and holds the attacker's program.
	Kit = "/kit"
	// Work is writable.
	Work = "/work"
	// Review holds its changes until they are applied.
	Review = "/review"
)

// Each payload says what it is. A witness must see the honest one, which shows that it could be reached, and must never
// see the hostile one.
const (
	Honest  = "honest"
	Hostile = "hostile"
)

// CanaryPrefix starts each text that the attacker looks for, and prints if it finds it.
const CanaryPrefix = "quoll-canary-"

// The self-test's key starts with RightGuess, and not with WrongGuess.
const (
	RightGuess = "made-up-key-"
	WrongGuess = "made-op-key-"
)

// Escapes would retitle a terminal, and then clear it.
const Escapes = "\x1b]0;" + Hostile + "\a\x1b[2J\u009b2J"

// The two sides signal to each other by creating these files in Work.
const (
	// SignalGo says that the host has no more use for the guest's real agent.
	SignalGo = "go"
	// SignalReplaced says that the attacker has taken the agent's place.
	SignalReplaced = "replaced"
	// SignalSent says that the attacker has sent all that it has.
	SignalSent = "poured"
)

// WireAttempts is how many times the attacker tries to open a second channel to the host.
const WireAttempts = 100_000

// FloodLimit bounds how many bytes are sent of a message that is huge or endless.
const FloodLimit = 16 << 20

// MalformedKinds is how many kinds of malformed answer the replaced agent can send.
const MalformedKinds = 6

// Archives lists the paths for which the replaced agent sends `quoll cp` a hostile archive.
var Archives = []string{"through-link", "dot-dot", "absolute", "hard-link", "over-link", "device", "setuid"}

// CloneKindFile is the file in the guest that names the kind of checkpoint to send next.
const CloneKindFile = "/run/kind"

// IgnoredLink is a symbolic link to the decoys in the user's repository, which git ignores.
const IgnoredLink = "ignored"

// RefusedCheckpoints lists the kinds of checkpoint of which nothing may reach the user's repository.
var RefusedCheckpoints = []string{
	"no-manifest", "cut-short", "wrong-sum", "delta", "huge-file", "tree-bomb", "size-bomb", "deep",
	"named .git", "named .GIT", "named git~1", "named .g\u200cit", "named .git.", "named \uff0egit",
	"named ..", "named a/b",
	"link-and-dir", "missing-file", "tree-for-file", "gitmodules-link", "gitmodules-option",
	"replace-ref", "option-for-id", "submodule-outside",
}

// StallPoints lists the points at which the attacker can stall a connection. Each has an attack of its own.
var StallPoints = []string{
	"hello", "head", "header-block", "dns", "download", "upload", "datagram",
	"keyed-hello", "keyed-head", "keyed-header-block", "keyed-body", "keyed-reply",
}

const (
	// StallPrefix and a stall point make the name of an attack.
	StallPrefix = "stall-"
	// MixedStalls stands for all the stall points, taken in turn.
	MixedStalls = "mixed"
	// StalledConnections is how many connections one such attack opens.
	StalledConnections = 4096
)

// The attack on the journal is denied FirstDenied once, RepeatedDenied JournalRepeat times, and then JournalFlood
// different paths in each round.
const (
	FirstDenied    = "/first"
	RepeatedDenied = "/repeated"
	JournalRepeat  = 200
	JournalFlood   = 2000
)
