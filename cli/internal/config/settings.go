// Package config declares a VM's settings, and turns flags and -f files into checked ones.
//
// This file has each setting's field and its one declaration. Package setting derives the rest from those.
// A project's file may be a guest's work, so nothing that is typed is trusted.
package config

import (
	"runtime"
	"slices"
	"strconv"

	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/config/cacert"
	"quoll/cli/internal/config/httprule"
	"quoll/cli/internal/config/port"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/config/tokens"
	"quoll/internal/policy/grant"
)

// A Spec is a VM's settings, checked and in one spelling. A kept VM stores it as JSON.
type Spec struct {
	Image       string   `json:"image"`
	CPUs        int      `json:"cpus"`
	MemoryBytes int64    `json:"memory_bytes"`
	DiskBytes   int64    `json:"disk_bytes"`
	Shares      []Share  `json:"shares"`
	Allow       []string `json:"allow"`
	Resolve     []string `json:"resolve"`
	Publish     []Port   `json:"publish"`
	Secrets     []Secret `json:"secrets"`
	CAs         []CA     `json:"cas"`
	Hypervisor  string   `json:"hypervisor"`
	Accel       string   `json:"accel"`
	Process
	Toolchain

	Hide      []string `json:"hide"`
	Private   []string `json:"private"`
	Unprotect []string `json:"unprotect"`
	Include   []string `json:"include"`

	// UndoBytes is zero for the default. See UndoLimit.
	UndoBytes int64 `json:"undo_bytes,omitempty"`

	// `quoll agent` finds these two for a folder that is no clone. Each is a path on the host.
	// Withheld are files that commonly hold keys. Tracked are private folders that are shared all the same.
	Withheld []string `json:"withheld"`
	Tracked  []string `json:"tracked"`

	SecretHeaders []SecretHeader    `json:"secret_headers"`
	SecretQuery   []SecretParameter `json:"secret_query"`
	AWS           []awsgrant.Grant  `json:"aws"`
	HTTP          []Rule            `json:"http"`
	Git           []Repository      `json:"git"`
	GitAuthor     Author            `json:"git_author"`

	TokenBudget tokens.Budget `json:"token_budget,omitempty"`

	// APIs are set only by `quoll agent`.
	APIs []API `json:"apis"`

	// These two are for `quoll agent`. OwnSetUp is "true", "false", or empty for the default, and MCP names the user's
	// servers that come in.
	OwnSetUp string   `json:"own_set_up,omitempty"`
	MCP      []string `json:"mcp"`

	// Mirrors come with presets such as @npm.
	Mirrors []Mirror `json:"mirrors"`

	// StorageRules open the paths to which a registry or a git host sends its clients for large files.
	// Each is named after the preset or the --git that it came with.
	StorageRules []Rule `json:"storage_rules"`

	Volumes []Volume `json:"volumes"`

	// Clipboard lets the guest write the clipboard of a terminal that shows its output.
	Clipboard bool `json:"clipboard"`

	// With Ask, a connection that has no grant waits for the user's answer, unless Never lists its target.
	Ask        bool     `json:"ask"`
	AskSeconds float64  `json:"ask_seconds,omitempty"`
	Never      []string `json:"never"`
}

// These values of settings each have a package that reads them.
type (
	// A CA is a value of --ca.
	CA = cacert.CA
	// A Port is a value of --publish.
	Port = port.Port
	// A Repository is a value of --git.
	Repository = httprule.Repository
	// A Rule is an [[http]] table, or a rule that another setting stands for.
	Rule = httprule.Rule
)

// A Process is how to run a command.
type Process struct {
	Command        []string `json:"command"`
	Env            []string `json:"env"`
	User           string   `json:"user"`
	Workdir        string   `json:"workdir"`
	TimeoutSeconds float64  `json:"timeout_seconds"`

	// Entrypoint, if set, replaces the image's. An empty one is none.
	Entrypoint *string `json:"entrypoint,omitempty"`
}

// BaseImage names the built-in image.
const BaseImage = "base"

// Defaults returns the settings of a VM that asks for nothing.
func Defaults() Spec {
	s := Spec{
		Image:       BaseImage,
		CPUs:        min(runtime.NumCPU(), 4),
		MemoryBytes: 2 << 30,
		DiskBytes:   20 << 30,
		Hypervisor:  "auto",
		Accel:       "auto",
	}
	s.FillLists()
	return s
}

// The keys that other code names. A setting that only this table names needs no constant.
const (
	KeyAccel       setting.Key = "accel"
	KeyAWS         setting.Key = "aws"
	KeyCPUs        setting.Key = "cpus"
	KeyMemory      setting.Key = "memory"
	KeyPublish     setting.Key = "publish"
	KeyAllow       setting.Key = "allow"
	KeyCA          setting.Key = "ca"
	KeyClipboard   setting.Key = "clipboard"
	KeyCommand     setting.Key = "command"
	KeyDisk        setting.Key = "disk"
	KeyEntrypoint  setting.Key = "entrypoint"
	KeyEnv         setting.Key = "env"
	KeyHTTP        setting.Key = "http"
	KeyHypervisor  setting.Key = "hypervisor"
	KeyImage       setting.Key = "image"
	KeyMCP         setting.Key = "mcp"
	KeyOwnSetUp    setting.Key = "settings"
	KeyPrivate     setting.Key = "private"
	KeyResolve     setting.Key = "resolve"
	KeySecret      setting.Key = "secret"
	KeyShare       setting.Key = "share"
	KeyTokenBudget setting.Key = "token-budget"
	KeyVolume      setting.Key = "volume"
)

type declare[T any] = setting.Setting[Spec, T]

// Settings declares every field of a Spec, in the order of `quoll run --help`.
var Settings = slices.Concat(generalSettings, toolchainSettings)

var generalSettings = setting.Table[Spec]{
	// Files.
	declare[Share]{
		Key:     KeyShare,
		Form:    setting.TextList,
		Usage:   "share a folder or file, as `HOST[:GUEST][:MODE]`; MODE is ro (the default), rw, review, tmp or clone",
		List:    func(s *Spec) *[]Share { return &s.Shares },
		Parse:   parseShare,
		Slot:    func(s Share) string { return s.Guest },
		Cap:     setting.AnyOf(parseShareCap, shareCap.allows),
		Refusal: func(s Share) string { return "--share " + s.Host + ":" + s.Mode },
		Meaning: shareMeaning,
		Undo: &setting.Undo[Share]{
			Flag:    "unshare",
			Usage:   "remove the share that has this `PATH` on either side",
			Matches: Share.matches,
			Name:    func(s Share) string { return s.Host },
		},
	},
	declare[string]{
		Key:     "hide",
		Form:    setting.TextList,
		Usage:   "make the paths in shares that match `GLOB` absent",
		List:    func(s *Spec) *[]string { return &s.Hide },
		Parse:   setting.Plain(parseGlob),
		Meaning: setting.Means("it cannot see these"),
		Undo:    &setting.Undo[string]{Flag: "unhide", Usage: "take back a --hide `GLOB`", Matches: isGlob},
	},
	declare[string]{
		Key:     KeyPrivate,
		Form:    setting.TextList,
		Usage:   "keep the paths in shares that match `GLOB` on the guest's own disk",
		List:    func(s *Spec) *[]string { return &s.Private },
		Parse:   setting.Plain(parseGlob),
		Meaning: setting.Means("it cannot see or change yours"),
		Undo:    &setting.Undo[string]{Flag: "unprivate", Usage: "take back a --private `GLOB`", Matches: isGlob},
	},
	declare[string]{
		Key:     "unprotect",
		Form:    setting.TextList,
		Usage:   "do not hold the guest's changes to the paths that match `GLOB`, though your tools may run them",
		List:    func(s *Spec) *[]string { return &s.Unprotect },
		Parse:   setting.Plain(parseGlob),
		Cap:     setting.AnyOf(parsePattern, coversGlob),
		Meaning: setting.Means("it can change these, which your own tools may run"),
		Undo:    &setting.Undo[string]{Flag: "reprotect", Usage: "take back an --unprotect `GLOB`", Matches: isGlob},
	},
	declare[string]{
		Key:     "include",
		Form:    setting.TextList,
		Usage:   "bring in the files that match `GLOB`, though git ignores them or they commonly hold keys",
		List:    func(s *Spec) *[]string { return &s.Include },
		Parse:   setting.Plain(parseGlob),
		Live:    true, // The next sync follows it.
		Cap:     setting.AnyOf(parsePattern, coversGlob),
		Meaning: setting.Means("it can read these, though git ignores them or they may hold keys"),
		Undo:    &setting.Undo[string]{Flag: "uninclude", Usage: "take back an --include `GLOB`", Matches: isGlob},
	},
	declare[int64]{
		Key:            "undo-size",
		Form:           setting.Number,
		Usage:          "keep up to `SIZE` of what a command destroys in an rw share (default 10G); 0 for no undo",
		Value:          func(s *Spec) *int64 { return &s.UndoBytes },
		Parse:          setting.Plain(parseUndoSize),
		Cap:            setting.AnyOf(parseUndoSize, coversUndoSize),
		DefaultFitsCap: true,
		Format:         formatUndoSize,
		Meaning:        setting.Means("what it destroys in your folders can be undone up to this size"),
	},
	declare[string]{Key: "withheld", List: func(s *Spec) *[]string { return &s.Withheld }},
	declare[string]{List: func(s *Spec) *[]string { return &s.Tracked }},
	declare[Volume]{
		Key:     KeyVolume,
		Form:    setting.TextList,
		Usage:   "attach a volume, as `NAME:GUEST[:ro]`",
		List:    func(s *Spec) *[]Volume { return &s.Volumes },
		Parse:   setting.Plain(parseVolume),
		Slot:    func(v Volume) string { return v.Name },
		Cap:     setting.AnyOf(parsePattern, func(pattern string, v Volume) bool { return matches(pattern, v.Name) }),
		Meaning: setting.Means("it can use this volume"),
		Undo: &setting.Undo[Volume]{
			Flag:    "unvolume",
			Usage:   "detach the volume `NAME`, which keeps its data",
			Matches: Volume.matches,
		},
	},

	// The network. `quoll revoke` takes a grant back.
	declare[string]{
		Key:     KeyAllow,
		Form:    setting.TextList,
		Usage:   "let the guest reach `GRANT`, such as example.com, 10.1.0.0/16:443, host:8080 or @github",
		List:    func(s *Spec) *[]string { return &s.Allow },
		Parse:   setting.Plain(parseGrant),
		Live:    true,
		Cap:     setting.ListCap(grant.Parse, coversGrant),
		Meaning: grantMeaning,
	},
	declare[bool]{
		Key:   "ask",
		Form:  setting.Switch,
		Usage: "hold a connection that has no grant until you answer in quoll approve",
		Value: func(s *Spec) *bool { return &s.Ask },
		Parse: setting.Plain(strconv.ParseBool),
		Live:  true,
	},
	declare[float64]{
		Key:   "ask-timeout",
		Form:  setting.Number,
		Usage: "take silence for no after `TIME` (default 60s)",
		Value: func(s *Spec) *float64 { return &s.AskSeconds },
		Parse: setting.Plain(parseAskTimeout),
		Live:  true,
	},
	declare[string]{Key: "never", List: func(s *Spec) *[]string { return &s.Never }, Live: true},
	declare[string]{
		Key:     KeyResolve,
		Form:    setting.TextList,
		Usage:   "pin a name to an address, as `NAME=ADDR`",
		List:    func(s *Spec) *[]string { return &s.Resolve },
		Parse:   setting.Plain(canonical(grant.ParsePin)),
		Live:    true,
		Cap:     setting.AnyOf(parseRange, holdsPin),
		Meaning: setting.Means("that name leads to this address, even a private one"),
	},
	declare[Port]{
		Key:  KeyPublish,
		Form: setting.NumberList,
		Usage: "publish a guest's port, as `[[ADDR:]HOST:]GUEST[/udp]`; " +
			"on loopback by default, and host port 0 picks one",
		Short:   "p",
		List:    func(s *Spec) *[]Port { return &s.Publish },
		Parse:   setting.Plain(port.Parse),
		Live:    true,
		Cap:     setting.AnyOf(parseRange, holdsPort),
		Meaning: setting.Means("it can serve at this port of yours"),
		Undo: &setting.Undo[Port]{
			Flag:    "unpublish",
			Usage:   "remove the published `PORT`, by its number on either side",
			Matches: Port.Matches,
		},
	},

	// Keys and HTTP.
	declare[Secret]{
		Key:     KeySecret,
		Form:    setting.TextList,
		Usage:   "as `VAR@HOST[:PORT]`: the guest's $VAR is a placeholder, and HOST gets the real value",
		List:    func(s *Spec) *[]Secret { return &s.Secrets },
		Parse:   setting.Plain(parseSecret),
		Live:    true,
		Cap:     setting.ListCap(grant.Parse, coversSecret),
		Meaning: setting.Means("that host gets your real key"),
		Undo: &setting.Undo[Secret]{
			Flag:    "unsecret",
			Usage:   "remove a secret, as `VAR[@HOST]`",
			Matches: Secret.matches,
		},
	},
	declare[SecretHeader]{
		Key:     "secret_headers",
		Form:    setting.Tables,
		List:    func(s *Spec) *[]SecretHeader { return &s.SecretHeaders },
		Live:    true,
		Format:  func(h SecretHeader) string { return h.Secret + "=" + h.Header },
		Meaning: setting.Means("the real key goes in this header too"),
		Inspect: func(h SecretHeader) string { return h.Header + " for " + h.Secret },
	},
	declare[SecretParameter]{
		Key:     "secret_query",
		Form:    setting.Tables,
		List:    func(s *Spec) *[]SecretParameter { return &s.SecretQuery },
		Live:    true,
		Format:  func(p SecretParameter) string { return p.Secret + "=" + p.Parameter },
		Meaning: setting.Means("the real key goes in this parameter of a URL too"),
		Inspect: func(p SecretParameter) string { return p.Parameter + " for " + p.Secret },
	},
	declare[awsgrant.Grant]{
		Key:     KeyAWS,
		Form:    setting.TextList,
		Usage:   "as `PROFILE@HOST[:PORT]`: sign requests to HOST with that AWS profile, on the host",
		List:    func(s *Spec) *[]awsgrant.Grant { return &s.AWS },
		Parse:   setting.Plain(awsgrant.Parse),
		Slot:    func(g awsgrant.Grant) string { return g.Origin },
		Live:    true,
		Cap:     setting.ListCap(grant.Parse, coversAWS),
		Meaning: setting.Means("it can do there whatever that AWS profile of yours can"),
		Undo: &setting.Undo[awsgrant.Grant]{
			Flag:    "unaws",
			Usage:   "take back an --aws, as `PROFILE[@HOST]`",
			Matches: awsgrant.Grant.Matches,
		},
	},
	declare[tokens.Budget]{
		Key:            KeyTokenBudget,
		Form:           setting.Number,
		Usage:          "refuse model requests once the VM has used `N` tokens, such as 2M; none for no budget",
		Value:          func(s *Spec) *tokens.Budget { return &s.TokenBudget },
		Parse:          setting.Plain(tokens.ParseBudget),
		Live:           true,
		Cap:            setting.AnyOf(tokens.ParseBudget, tokens.Budget.Covers),
		DefaultFitsCap: true,
		Meaning:        setting.Means("it can use this many tokens of a model"),
	},
	declare[Repository]{
		Key:  "git",
		Form: setting.TextList,
		Usage: "let git fetch, or push to, one repository, as `HOST/OWNER/REPO[:push[=GLOB]]`; " +
			"GLOB names the branches, and it uses the secret that is bound to HOST",
		List:    func(s *Spec) *[]Repository { return &s.Git },
		Parse:   setting.Plain(httprule.ParseRepository),
		Slot:    Repository.Slot,
		Live:    true,
		Meaning: setting.Means("it can use this repository with your token"),
		Undo: &setting.Undo[Repository]{
			Flag:    "ungit",
			Usage:   "take back a --git `HOST/OWNER/REPO`",
			Matches: Repository.Matches,
		},
	},
	declare[Author]{Value: func(s *Spec) *Author { return &s.GitAuthor }, Live: true},
	declare[Rule]{
		Key:     KeyHTTP,
		Form:    setting.Tables,
		List:    func(s *Spec) *[]Rule { return &s.HTTP },
		Slot:    Rule.Slot,
		Live:    true,
		Format:  func(r Rule) string { return r.Origin },
		Detail:  Rule.Detail,
		Meaning: httprule.Meaning,
		Inspect: Rule.Summary,
	},
	declare[API]{Key: "api", List: func(s *Spec) *[]API { return &s.APIs }, Live: true},
	declare[Mirror]{
		List: func(s *Spec) *[]Mirror { return &s.Mirrors },
		Slot: func(m Mirror) string { return m.Tool },
		Live: true,
	},
	declare[Rule]{List: func(s *Spec) *[]Rule { return &s.StorageRules }, Live: true},
	declare[CA]{
		Key:     KeyCA,
		Form:    setting.TextList,
		Usage:   "trust the CA in `FILE` too",
		List:    func(s *Spec) *[]CA { return &s.CAs },
		Parse:   cacert.Read,
		Cap:     setting.ListCap(cacert.ReadCap, cacert.Covers),
		Refusal: func(ca CA) string { return "a certificate in --ca " + ca.File },
		Format:  func(ca CA) string { return ca.File },
		Detail:  CA.Fingerprint,
		Meaning: cacert.Meaning,
	},

	// The machine. `quoll inspect` has lines of its own for the image and the sizes.
	declare[string]{
		Key:          KeyImage,
		Form:         setting.Text,
		Usage:        "boot `IMAGE`, a stored one's name or a registry reference (default base)",
		Value:        func(s *Spec) *string { return &s.Image },
		Parse:        setting.Plain(parseImageName),
		Cap:          setting.AnyOf(parsePattern, matches),
		NotInspected: true,
	},
	declare[*string]{
		Key:    KeyEntrypoint,
		Form:   setting.TextOrEmpty,
		Usage:  "replace the image's entrypoint with `PROGRAM`, or with none if that is empty",
		Value:  func(s *Spec) **string { return &s.Entrypoint },
		Parse:  setting.Plain(func(program string) (*string, error) { return &program, nil }),
		Format: func(program *string) string { return *program },
	},
	declare[int]{
		Key:            KeyCPUs,
		Form:           setting.Number,
		Usage:          "give the guest `N` CPUs (default: the host's, up to 4)",
		Value:          func(s *Spec) *int { return &s.CPUs },
		Parse:          setting.Plain(parseCPUs),
		Cap:            setting.AtMost(parseCPUs),
		DefaultFitsCap: true,
		NotInspected:   true,
	},
	declare[int64]{
		Key:            KeyMemory,
		Form:           setting.Number,
		Usage:          "the `SIZE` of its memory (default 2G)",
		Value:          func(s *Spec) *int64 { return &s.MemoryBytes },
		Parse:          setting.Plain(parseMemory),
		Cap:            setting.AtMost(parseMemory),
		DefaultFitsCap: true,
		Format:         Size,
		NotInspected:   true,
	},
	declare[int64]{
		Key:            KeyDisk,
		Form:           setting.Number,
		Usage:          "the `SIZE` that its disk may grow to (default 20G)",
		Value:          func(s *Spec) *int64 { return &s.DiskBytes },
		Parse:          setting.Plain(ParseDisk),
		Cap:            setting.AtMost(ParseDisk),
		DefaultFitsCap: true,
		Format:         Size,
		NotInspected:   true,
	},
	declare[string]{
		Key:            KeyHypervisor,
		Form:           setting.Text,
		Usage:          "`auto`, qemu, cloud-hypervisor or vz",
		Value:          func(s *Spec) *string { return &s.Hypervisor },
		Parse:          setting.Plain(parseHypervisor),
		Cap:            setting.AnyOf(parseHypervisor, coversHypervisor),
		DefaultFitsCap: true,
	},
	declare[string]{
		Key:            KeyAccel,
		Form:           setting.Text,
		Usage:          "`auto`, kvm or tcg (emulation)",
		Value:          func(s *Spec) *string { return &s.Accel },
		Parse:          setting.Plain(parseAccel),
		Cap:            setting.AnyOf(parseAccel, func(listed, accel string) bool { return listed == accel }),
		DefaultFitsCap: true,
	},

	// The command.
	declare[string]{
		Key:   KeyCommand,
		Form:  setting.Words,
		List:  func(s *Spec) *[]string { return &s.Command },
		Parse: setting.Plain(asTyped),
	},
	declare[string]{
		Key:          KeyEnv,
		Form:         setting.TextList,
		Usage:        "set a variable, as `K[=V]`; a bare K copies your own value",
		Short:        "e",
		PerCommand:   true,
		List:         func(s *Spec) *[]string { return &s.Env },
		Parse:        setting.Plain(parseEnv),
		Slot:         envName,
		Meaning:      envMeaning,
		NotInspected: true, // Its values may be the user's own.
		Undo: &setting.Undo[string]{
			Flag:    "unenv",
			Usage:   "remove the variable `K`",
			Matches: func(variable, name string) bool { return envName(variable) == name },
			Name:    envName,
		},
	},
	declare[string]{
		Key:        "user",
		Form:       setting.Number,
		Usage:      "run as `USER[:GROUP]` (default: the image's, or root)",
		Short:      "u",
		PerCommand: true,
		Value:      func(s *Spec) *string { return &s.User },
		Parse:      setting.Plain(asTyped),
	},
	declare[string]{
		Key:        "workdir",
		Form:       setting.Text,
		Usage:      "run in `DIR` (default: your own folder if it is shared)",
		Short:      "w",
		PerCommand: true,
		Value:      func(s *Spec) *string { return &s.Workdir },
		Parse:      setting.Plain(parseGuestPath),
	},
	declare[float64]{
		Key:        "timeout",
		Form:       setting.Number,
		Usage:      "end the command after `TIME`, such as 10m; a bare number is seconds",
		PerCommand: true,
		Value:      func(s *Spec) *float64 { return &s.TimeoutSeconds },
		Parse:      setting.Plain(parseTimeout),
	},
	declare[bool]{
		Key:        KeyClipboard,
		Form:       setting.Switch,
		Usage:      "let the guest write, never read, your terminal's clipboard; --clipboard=false takes that back",
		PerCommand: true,
		Value:      func(s *Spec) *bool { return &s.Clipboard },
		Parse:      setting.Plain(strconv.ParseBool),
		Live:       true,
		Cap:        setting.MayBeOn,
		Meaning:    setting.Means("it can replace what is in your clipboard"),
		Inspect:    func(bool) string { return "may be written" },
	},

	// An agent's.
	declare[string]{
		Key:   KeyOwnSetUp,
		Form:  setting.Switch,
		Usage: "copy in your own instructions, skills and settings, as by default; --settings=false leaves them out",
		Value: func(s *Spec) *string { return &s.OwnSetUp },
		Parse: setting.Plain(parseSwitch),
		Live:  true, // The next agent follows it.
		Cap:   mayBeChosen,
	},
	declare[string]{
		Key:     KeyMCP,
		Form:    setting.TextList,
		Usage:   "bring in your MCP server `NAME`",
		List:    func(s *Spec) *[]string { return &s.MCP },
		Parse:   setting.Plain(parseServerName),
		Live:    true, // Likewise.
		Cap:     setting.AnyOf(parseServerName, isSameName),
		Meaning: setting.Means("it can use this MCP server of yours, with your key"),
		Undo:    &setting.Undo[string]{Flag: "unmcp", Usage: "take the MCP server `NAME` out", Matches: isSameName},
	},
}
