package limits

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/config/tokens"
	"quoll/internal/policy/jail"
)

func parse(t *testing.T, text string) Limits {
	t.Helper()
	l, err := Parse("limits.toml", []byte(text))
	require.NoError(t, err)
	return l
}

const capped = `[cap]
allow   = ["*.example.com", "a.test:443", "a.test:80", "10.1.0.0/16:5432", "public:22"]
secret  = ["api.example.com", "elsewhere.test"]
resolve = ["10.1.0.0/16"]
publish = ["127.0.0.0/8"]
share   = ["/home/*/src:rw", "/data"]
ca      = []
unprotect = [".vscode/*"]
include = [".env.*"]
volume  = ["cache-*"]
image   = ["base", "team/*"]
accel   = ["kvm"]
hypervisor = ["cloud-hypervisor"]
clipboard = false
settings = false
mcp = ["linear"]
cpus    = 1
memory  = "1G"
disk    = "5G"
undo-size = "1G"
token-budget = "2M"
`

// changes has, for each setting, values within the caps above and values beyond them.
var changes = map[string]struct{ within, beyond []func(*config.Spec) }{
	"Allow": {
		allow("x.example.com", "*.example.com:443", "*.x.example.com", "a.test", "10.1.2.0/24:5432",
			"b.test:22", "203.0.113.0/24:22"),
		allow("example.com", "x.example.com:8080", "b.test", "*.a.test", "10.0.0.0/8:5432", "a.test:443/udp",
			"public", "host:22", "127.0.0.1:22", "0.0.0.0/0:22", "[::/0]:22"),
	},
	"HTTP":         {rule("a.example.com:443"), rule("example.org:443")},
	"Git":          {repository("a.example.com:443"), repository("example.org:443")},
	"Secrets":      {secret("api.example.com:443"), secret("x.example.com:443", "elsewhere.test:443")},
	"AWS":          {awsProfile("api.example.com:443"), awsProfile("x.example.com:443", "elsewhere.test:443")},
	"TokenBudget":  {tokenBudget(1, 2e6), tokenBudget(2e6+1, tokens.None, 0)},
	"Mirrors":      {keyedMirror("api.example.com:443"), keyedMirror("x.example.com:443")},
	"StorageRules": {storageRule("a.example.com:443"), storageRule("example.org:443")},
	"Hypervisor":   {hypervisor("cloud-hypervisor"), hypervisor("auto", "qemu", "qemu-vhost-user")},
	"Volumes":      {volume("cache-go"), volume("data")},
	"Unprotect": {
		unprotect(".vscode/*", ".vscode/launch.json"),
		unprotect(".vscode/**", ".vscode", ".vscode/.", ".envrc", "*"),
	},
	"Include": {include(".env.test"), include(".env", "*")},
	"Resolve": {pin("a.test=10.1.0.1"), pin("a.test=127.0.0.1")},
	"Publish": {publish("", "127.0.0.2"), publish("0.0.0.0", "::", "10.0.0.1")},
	"Shares": {
		share("/home/me/src/app", "rw", "/data/set", "ro"),
		share("/data", "rw", "/home/me", "ro", "/home/me/src2", "ro", "/", "ro"),
	},
	"CAs": {nil, one(func(s *config.Spec) { s.CAs = []config.CA{{PEM: "any"}} })},
	"Image": {
		one(func(s *config.Spec) { s.Image = "team/node" }),
		one(func(s *config.Spec) { s.Image = "node" }),
	},
	"Accel": {nil, one(func(s *config.Spec) { s.Accel = "auto" })},
	"OwnSetUp": {
		within: []func(*config.Spec){func(s *config.Spec) { s.OwnSetUp = "false" }},
		beyond: []func(*config.Spec){func(s *config.Spec) { s.OwnSetUp = "true" }},
	},
	"MCP": {
		within: []func(*config.Spec){func(s *config.Spec) { s.MCP = []string{"linear"} }},
		beyond: []func(*config.Spec){func(s *config.Spec) { s.MCP = []string{"other"} }},
	},
	"Clipboard":   {nil, one(func(s *config.Spec) { s.Clipboard = true })},
	"CPUs":        {nil, one(func(s *config.Spec) { s.CPUs++ })},
	"MemoryBytes": {nil, one(func(s *config.Spec) { s.MemoryBytes++ })},
	"DiskBytes":   {nil, one(func(s *config.Spec) { s.DiskBytes++ })},
	"UndoBytes":   {nil, one(func(s *config.Spec) { s.UndoBytes++ })},
}

func one(change func(*config.Spec)) []func(*config.Spec) { return []func(*config.Spec){change} }

func each(texts []string, set func(*config.Spec, string)) (list []func(*config.Spec)) {
	for _, text := range texts {
		list = append(list, func(s *config.Spec) { set(s, text) })
	}
	return list
}

func allow(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.Allow = []string{text} })
}

func pin(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.Resolve = []string{text} })
}

func publish(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.Publish = []config.Port{{Address: text}} })
}

func secret(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) {
		s.Secrets = []config.Secret{{Name: "KEY", Origin: text}}
	})
}

func awsProfile(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.AWS = []awsgrant.Grant{{Profile: "me", Origin: text}} })
}

func tokenBudget(budgets ...tokens.Budget) (list []func(*config.Spec)) {
	for _, budget := range budgets {
		list = append(list, func(s *config.Spec) { s.TokenBudget = budget })
	}
	return list
}

func hypervisor(names ...string) []func(*config.Spec) {
	return each(names, func(s *config.Spec, name string) { s.Hypervisor = name })
}

func volume(names ...string) []func(*config.Spec) {
	return each(names, func(s *config.Spec, name string) {
		s.Volumes = []config.Volume{{Name: name, Guest: "/data"}}
	})
}

func include(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.Include = []string{text} })
}

func unprotect(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.Unprotect = []string{text} })
}

func rule(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.HTTP = []config.Rule{{Origin: text}} })
}

func storageRule(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.StorageRules = []config.Rule{{Origin: text}} })
}

func keyedMirror(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) {
		s.Allow = []string{text}
		s.Mirrors = []config.Mirror{{Tool: "npm", Value: "https://" + text, Grant: text, Auth: config.Bearer}}
	})
}

func repository(texts ...string) []func(*config.Spec) {
	return each(texts, func(s *config.Spec, text string) { s.Git = []config.Repository{{Origin: text}} })
}

func share(hostsAndModes ...string) (list []func(*config.Spec)) {
	for pair := range slices.Chunk(hostsAndModes, 2) {
		list = append(list, func(s *config.Spec) { s.Shares = []config.Share{{Host: pair[0], Mode: pair[1]}} })
	}
	return list
}

func TestCaps(t *testing.T) {
	l := parse(t, capped)
	require.NoError(t, l.Check(l.Defaults()), "the defaults shrink to fit")
	for name, change := range changes {
		for i, apply := range slices.Concat(change.within, change.beyond) {
			s := l.Defaults()
			apply(&s)
			assert.NoError(t, Limits{}.Check(s), name)
			if i < len(change.within) {
				assert.NoError(t, l.Check(s), name)
			} else {
				assert.ErrorContains(t, l.Check(s), "limits.toml:", "%+v", s)
			}
		}
	}
}

func TestEverySettingThatGivesSomethingHasACap(t *testing.T) {
	givesNothing := []string{
		"Toolchain", // TestTheToolchainsCaps goes through its fields.
		"Process", "GitAuthor", "Hide", "Private",
		"SecretHeaders", "SecretQuery", // They only move a key within requests to its origin.
		"APIs",                       // It only narrows what a grant or a secret gives.
		"Ask", "AskSeconds", "Never", // It is an answer that gives, and each is held to the cap on grants.
		"Withheld", "Tracked", // Both lie within a share, which has its cap.
	}
	for field := range reflect.TypeFor[config.Spec]().Fields() {
		hasCap := len(changes[field.Name].beyond) > 0
		assert.True(t, hasCap || slices.Contains(givesNothing, field.Name), "%s has no cap", field.Name)
	}
}

func TestAPinCannotGetRoundACapOnGrants(t *testing.T) {
	s := config.Spec{Allow: []string{"a.test"}, Resolve: []string{"a.test=127.0.0.1"}}
	assert.ErrorContains(t, parse(t, "[cap]\nallow = ['a.test']").Check(s), "--resolve")
}

func TestMistakesHaveTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"[cap]\nalow = []":                                          "limits.toml:2: unknown key",
		"[cap]\n\nallow = ['*.com']":                                "limits.toml:3: ",
		"[cap]\nallow = 'a.test'":                                   "limits.toml:2: this value must be a list",
		"[cap]\nshare = ['~/src']":                                  "limits.toml:2: ",
		"[cap]\nmemory = 'lots'":                                    "limits.toml:2: ",
		"[cap]\nca = ['/no/such/file']":                             "limits.toml:2: ",
		"[cap]\npublish = ['anywhere']":                             "limits.toml:2: ",
		"[require]\nlayers = ['magic']":                             "limits.toml:2: unknown layer",
		"\nversion = 2":                                             "limits.toml:2: ",
		"[[tighten]]\npolicy = 'netd'":                              "limits.toml:1: this tighten has no reason",
		"[[tighten]]\npolicy = 'nted'\nwhy = 'x'":                   "limits.toml:1: unknown policy",
		"[[tighten]]\npolicy = 'qemu'\npaths = ['/dev/kvn']":        "limits.toml:1: qemu does not grant",
		"[[tighten]]\npolicy = 'qemu'\ncalls = ['nope']\nwhy = 'x'": "limits.toml:1: unknown call",
	} {
		_, err := Parse("limits.toml", []byte(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestTighteningOnlyNarrows(t *testing.T) {
	l := parse(t, `tighten = [
		{policy = "qemu", paths = ["/dev/kvm"], calls = ["ioctl"], errno = "EPERM", memory_mib = 64, why = "x"},
		{policy = "netd", connect = ["floor"], calls = ["shutdown"], nofile = 1000000, tasks = 8, why = "x"},
		{policy = "supervisor", calls = ["chroot"], nofile = 512, why = "x"},
	]`)
	for name, want := range map[string][]string{
		"qemu":       {"/dev/kvm", "ioctl", "cgroup memory_mib"},
		"netd":       {"floor", "shutdown", "cgroup tasks"},
		"supervisor": {"chroot", "nofile"},
		"fsd":        nil,
	} {
		builtIn, err := jail.Load(name)
		require.NoError(t, err)
		inForce, err := l.Policy(name)
		require.NoError(t, err)
		var narrowed []string
		for _, change := range jail.Diff(builtIn, inForce) {
			assert.NotEqual(t, jail.Widens, change.Effect)
			if change.Effect == jail.Narrows {
				narrowed = append(narrowed, change.Name)
			}
		}
		assert.ElementsMatch(t, want, narrowed, name)
	}
}

func TestAnotherHypervisorIsNoWayRoundATightening(t *testing.T) {
	l := parse(t, "[[tighten]]\npolicy = 'vmmd'\nnofile = 64\nwhy = 'x'")
	for name, tightened := range map[string]bool{"vmmd": true, "vmmd-vhost": true, "vmmd-vz": true, "netd": false} {
		p, err := l.Policy(name)
		require.NoError(t, err)
		assert.Equal(t, tightened, len(p.TightenedBy) > 0, name)
	}
}
