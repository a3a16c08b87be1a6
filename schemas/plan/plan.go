// Package plan has the messages of plan.capnp, which explains their fields, as plain structs.
package plan

import (
	"fmt"

	"capnproto.org/go/capnp/v3/schemas"

	"quoll/schemas/link"
)

func init() { RegisterSchema(schemas.DefaultRegistry) }

// MaxMessage bounds every message here. A Plan holds a CA bundle and a command line.
const MaxMessage = 16 << 20

// The roles of a VM's processes.
const (
	Supervisor = "supervisor"
	Vmmd       = "vmmd"
	Hypervisor = "hypervisor"
	Netd       = "netd"
	Fsd        = "fsd"
	Credd      = "credd"
)

// Roles lists them all.
var Roles = []string{Supervisor, Vmmd, Hypervisor, Netd, Fsd, Credd}

// The codecs of the messages that are sent whole.
var (
	PlanCodec     = link.NewCodec[Plan](PlanMsg_TypeID, NewRootPlanMsg)
	LaunchCodec   = link.NewCodec[Launch](LaunchMsg_TypeID, NewRootLaunchMsg)
	LaunchedCodec = link.NewCodec[Launched](LaunchedMsg_TypeID, NewRootLaunchedMsg)
	OutcomeCodec  = link.NewCodec[Outcome](OutcomeMsg_TypeID, NewRootOutcomeMsg)
)

// Plan is all that a supervisor is told.
type Plan struct {
	Launcher     string
	Programs     []Program
	CallNames    []string
	Job          bool
	Name         string
	ID           string `capnp:"id"`
	Folder       string
	Ephemeral    bool
	Journal      string
	LastSequence uint64
	Floor        []Reach
}

// Reach is a part of the floor under netd.
type Reach struct {
	Prefix string
	Port   uint16
}

// Program is a process to spawn.
type Program struct {
	Role     string
	Path     string
	Jail     Jail
	Settings []byte
	Files    []Descriptor
}

// Descriptor is a named descriptor number.
type Descriptor struct {
	Name   string
	Number int32
}

// Jail is a flattened policy.
type Jail struct {
	Policy      string
	DenyList    bool
	Calls       []CallRule
	Paths       []PathRule
	Descriptors []Descriptor
	Limits      []Limit
	Namespaces  []string
	DropRoot    bool
	LandlockABI uint8 `capnp:"landlockAbi"`
	Connects    []string
}

// Place numbers the files as the policy says, and refuses any that it does not list.
func (j Jail) Place(files []File) ([]Descriptor, error) {
	next := map[string]int32{}
	for _, d := range j.Descriptors {
		next[d.Name] = d.Number
	}
	taken := map[int32]bool{}
	placed := make([]Descriptor, len(files))
	for i, file := range files {
		name := file.Name
		number, listed := next[name]
		if !listed || taken[number] {
			return nil, fmt.Errorf("%s has no place for a %q descriptor", j.Policy, name)
		}
		placed[i], next[name], taken[number] = Descriptor{name, number}, number+1, true
	}
	return placed, nil
}

// Arguments tells a program of ours where its descriptors are, in the form that link.Inherited reads.
func Arguments(descriptors []Descriptor) []string {
	args := make([]string, len(descriptors))
	for i, d := range descriptors {
		args[i] = fmt.Sprintf("%s=%d", d.Name, d.Number)
	}
	return args
}

// CallRule is one seccomp rule.
type CallRule struct {
	Number int32
	Errno  uint16
	When   []Condition
}

// Condition is a test of one system call argument.
type Condition struct {
	Argument uint8
	Less     bool
	Mask     uint64
	Value    uint64
	OwnPid   bool
}

// PathRule is one Landlock rule.
type PathRule struct {
	Path       string
	Descriptor string
	Access     Access
}

// Limit is one rlimit.
type Limit struct {
	Resource int32
	Value    uint64
}

// Launch is all that a launcher is told.
type Launch struct {
	Jail           Jail
	Path           string
	Args           []string
	Descriptors    []Descriptor
	Namespaces     []string
	UID            uint32 `capnp:"uid"`
	GID            uint32 `capnp:"gid"`
	DiesWithParent bool
}

// Launched is a launcher's answer.
type Launched struct {
	Listener         int32
	LandlockABI      uint8 `capnp:"landlockAbi"`
	Error            string
	NamespacesFailed bool
}

// Outcome is a supervisor's answer.
type Outcome struct {
	Error       string
	SilentGuest bool
	Missing     []string
}
