// Package control has the supervisor's interfaces, which control.capnp explains.
package control

import (
	"capnproto.org/go/capnp/v3/schemas"

	"quoll/schemas/link"
)

func init() { RegisterSchema(schemas.DefaultRegistry) }

// What the supervisor keeps in a VM's folder.
const (
	SocketName = "control.sock"
	LogName    = "log"
)

// MaxGreeting bounds the first message on the control socket.
const MaxGreeting = 64

// The codecs of the plain structs below.
var (
	EventCodec    = link.NewCodec[Event](EventMsg_TypeID, NewRootEventMsg)
	GreetingCodec = link.NewCodec[Greeting](GreetingMsg_TypeID, NewRootGreetingMsg)
	StatusCodec   = link.NewCodec[Status](StatusMsg_TypeID, NewRootStatusMsg)
)

// Event is what a process adds to a journal line.
type Event struct {
	Kind    string `json:"event"`
	Target  string `json:"target,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Command string `json:"command,omitempty"`
	Secret  string `json:"secret,omitempty"`
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	Status  uint16 `json:"status,omitempty"`
}

// The kinds of event.
const (
	EventStart     = "start"
	EventStop      = "stop"
	EventRestart   = "restart"
	EventViolation = "violation"
	EventDropped   = "dropped"
	EventExec      = "exec"
	EventConnect   = "connect"
	EventDeny      = "deny"
	EventSecret    = "secret"
)

// ReasonNoGrant is the reason for a denial that --allow with the event's target would lift.
const ReasonNoGrant = "no grant"

// Greeting says what a connection to the control socket is for.
type Greeting struct {
	Exec bool
}

// Status describes a VM that has a supervisor.
type Status struct {
	State     string
	Processes []Process
}

// The states that a supervisor reports.
const (
	Starting = "starting"
	Running  = "running"
	Stopping = "stopping"
)

// Process describes a jailed process.
type Process struct {
	Role        string
	Pid         int32
	LandlockABI uint8 `capnp:"landlockAbi"`
	Namespaces  []string
}
