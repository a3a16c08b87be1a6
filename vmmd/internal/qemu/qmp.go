package qemu

import "encoding/json"

// This file has the parts of QMP's schema that vmmd uses, under the names of their JSON fields.

// A message is a greeting, an answer or an event.
type message struct {
	QMP struct {
		Version struct{ QEMU version }
	}
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Reason string }
}

type version struct{ Major, Minor int }

func (v version) atLeast(major, minor int) bool {
	return v.Major > major || (v.Major == major && v.Minor >= minor)
}

type request[A any] struct {
	Execute   string `json:"execute"`
	Arguments A      `json:"arguments"`
}

type noArguments struct{}

// A statusAnswer answers query-status and query-migrate.
type statusAnswer struct{ Status string }

type pathArgument struct {
	Path string `json:"path"`
}

// A virtioStatus answers x-query-virtio-status.
type virtioStatus struct {
	Offered struct {
		Device      []string `json:"dev-features"`
		Transport   []string `json:"transports"`
		Unknown     uint64   `json:"unknown-dev-features"`
		UnknownHigh uint64   `json:"unknown-dev-features2"`
	} `json:"host-features"`
}

// A variant is a value of one of QMP's unions.
type variant[T any] struct {
	Type string `json:"type"`
	Data T      `json:"data"`
}

type chardev struct {
	ID      string                 `json:"id"`
	Backend variant[socketBackend] `json:"backend"`
}

type socketBackend struct {
	Addr   variant[pathArgument] `json:"addr"`
	Server bool                  `json:"server"`

	// Reconnect is in seconds. ReconnectMS takes its place from QEMU 9.2 on.
	Reconnect   int `json:"reconnect,omitempty"`
	ReconnectMS int `json:"reconnect-ms,omitempty"`
}

type serialPort struct {
	Driver  string `json:"driver"`
	Chardev string `json:"chardev"`
	Name    string `json:"name"`
}

type migrationParameters struct {
	MaxBandwidth   int64 `json:"max-bandwidth"`
	AnnounceRounds int   `json:"announce-rounds"`
}

type migrationCapabilities struct {
	Capabilities []migrationCapability `json:"capabilities"`
}

type migrationCapability struct {
	Capability string `json:"capability"`
	State      bool   `json:"state"`
}

type migrationURI struct {
	URI string `json:"uri"`
}
