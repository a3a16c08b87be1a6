package orders

// Stalls are the points at which the attacker leaves its connections. Each is an attack, named StallPrefix and the point.
var Stalls = []string{
	"hello", "head", "header-block", "dns", "download", "upload", "datagram",
	"keyed-hello", "keyed-head", "keyed-header-block", "keyed-body", "keyed-reply",
}

const (
	// StallPrefix starts the name of each such attack.
	StallPrefix = "stall-"
	// EveryStall takes the points in turn.
	EveryStall = "mixed"
	// StalledConnections is how many one attack opens.
	StalledConnections = 4096
)

// What the attacker is refused around its floods of the journal, and how large those are.
const (
	FirstDenied    = "/first"
	RepeatedDenied = "/repeated"
	JournalFlood   = 2000
	JournalRepeat  = 200
)
