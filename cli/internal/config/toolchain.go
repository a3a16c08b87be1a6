package config

import (
	"strconv"

	"quoll/cli/internal/config/setting"
	"quoll/internal/policy/grant"
)

// Toolchain has the settings that give a project its own tools.
type Toolchain struct {
	Docker bool `json:"docker,omitempty"`
	PID1   bool `json:"pid1,omitempty"`

	// Tools are attached after the volumes.
	Tools []Tool `json:"tools"`

	// The rest is for `quoll agent`. DevContainer is "true", "false", or empty if the user has not said.
	// The presets in SetUpAllow are expanded only when they are used.
	DevContainer string   `json:"dev_container,omitempty"`
	SetUp        []string `json:"setup"`
	SetUpAllow   []string `json:"setup_allow"`
}

// A Tool is the disk of another image, which the guest can read. Command, if set, is put at the end of its PATH.
type Tool struct {
	Name    string `json:"name"`
	Digest  string `json:"digest"`
	Command string `json:"command,omitempty"`
}

// The keys that other code names.
const (
	KeyDevContainer setting.Key = "devcontainer"
	KeyDocker       setting.Key = "docker"
	KeySetUp        setting.Key = "setup"
	KeySetUpAllow   setting.Key = "setup-allow"
)

var toolchainSettings = setting.Table[Spec]{
	declare[bool]{
		Key:     KeyDocker,
		Form:    setting.Switch,
		Usage:   "run a Docker engine in the guest; --docker=false takes that back",
		Value:   func(s *Spec) *bool { return &s.Docker },
		Parse:   setting.Plain(strconv.ParseBool),
		Cap:     setting.MayBeOn,
		Meaning: setting.Means("it can run containers in its VM, and so be root there"),
	},
	declare[bool]{
		Key:   "pid1",
		Form:  setting.Switch,
		Usage: "run the command as process 1, as a known init is anyway",
		Value: func(s *Spec) *bool { return &s.PID1 },
		Parse: setting.Plain(strconv.ParseBool),
		Cap:   setting.MayBeOn,
	},
	declare[Tool]{
		Key:     "tools",
		List:    func(s *Spec) *[]Tool { return &s.Tools },
		Inspect: func(t Tool) string { return t.Name },
	},
	declare[string]{
		Key:   KeyDevContainer,
		Form:  setting.Switch,
		Usage: "use this project's devcontainer.json; --devcontainer=false takes that back",
		Value: func(s *Spec) *string { return &s.DevContainer },
		Parse: setting.Plain(parseSwitch),
		Live:  true, // The next agent follows it, and the two below.
		Cap:   mayBeChosen,
	},
	declare[string]{
		Key:     KeySetUp,
		Form:    setting.Words,
		List:    func(s *Spec) *[]string { return &s.SetUp },
		Parse:   setting.Plain(asTyped),
		Live:    true,
		Meaning: setting.Means("this runs once in its VM"),
	},
	declare[string]{
		Key:     KeySetUpAllow,
		Form:    setting.TextList,
		Usage:   "let the project's setup and its dev container's build reach `GRANT`, which the agent cannot",
		List:    func(s *Spec) *[]string { return &s.SetUpAllow },
		Parse:   setting.Plain(parseGrant),
		Live:    true,
		Cap:     setting.ListCap(grant.Parse, coversGrant),
		Meaning: setting.Means("while the setup runs, the VM can send what it reads there"),
		Undo: &setting.Undo[string]{
			Flag:    "unsetup-allow",
			Usage:   "take back a --setup-allow `GRANT`",
			Matches: isGrant,
		},
	},
}

func isGrant(stored, typed string) bool {
	parsed, err := parseGrant(typed)
	return err == nil && parsed == stored
}
