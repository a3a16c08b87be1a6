package doctor

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/boot"
	"quoll/internal/audit"
	"quoll/internal/install"
)

// trialTimeout is far longer than an emulated guest takes to boot.
const trialTimeout = 5 * time.Minute

// A Report is what a maintainer needs to know of a host on which Quoll fails. It says nothing of the user's VMs,
// files, keys or network, and has neither the user's name nor the host's.
type Report struct {
	Version  string    `json:"version"`
	Platform string    `json:"platform"`
	System   string    `json:"system"`
	Findings []Finding `json:"findings"`
	// Libraries are those that QEMU loads before it starts.
	Libraries []string `json:"libraries"`
	Boots     []Boot   `json:"boots"`
}

// A Boot is how `quoll run -- true` went.
type Boot struct {
	Worked bool   `json:"worked"`
	Said   string `json:"said"`
	// Refused are the system calls for which a jail killed its process.
	Refused []string `json:"refused"`
}

var prettyName = regexp.MustCompile(`(?m)^PRETTY_NAME="?([^"\n]*)`)

// NewReport examines the host, and boots two VMs that are given nothing: the second starts from what the first has saved.
func NewReport(ctx context.Context, p Patient, version string) Report {
	r := Report{Version: version, Platform: runtime.GOOS + "/" + runtime.GOARCH, Libraries: qemuLibraries(ctx)}
	if found := prettyName.FindStringSubmatch(read("/", "etc/os-release")); found != nil {
		r.System = found[1]
	}
	trial := tryJail(ctx, p.Limits)
	c := &chart{wall: "host"}
	c.host(ctx, "/", p, trial)
	c.wall = "jail"
	c.ourJails(Patient{Home: p.Home, Limits: p.Limits, LimitsErr: p.LimitsErr}, trial)

	hide := anonymiser()
	for _, f := range c.findings {
		f.Text, f.Remedy = hide(f.Text), hide(f.Remedy)
		r.Findings = append(r.Findings, f)
	}
	for range 2 {
		b := tryBoot(ctx)
		b.Said = hide(b.Said)
		r.Boots = append(r.Boots, b)
	}
	return r
}

// qemuLibraries asks the dynamic loader, as ldd does.
func qemuLibraries(ctx context.Context) []string {
	names := []string{}
	installation, _ := install.Find() // The findings say what is missing.
	qemu, err := boot.FindQEMU(installation.GuestArchitecture(), nil)
	if err != nil {
		return names
	}
	trace := exec.CommandContext(ctx, qemu, "--version")
	trace.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
	said, _ := trace.Output() // Likewise.
	for line := range strings.Lines(string(said)) {
		if name, _, found := strings.Cut(line, " => "); found {
			names = append(names, filepath.Base(strings.TrimSpace(name)))
		}
	}
	slices.Sort(names)
	return names
}

func tryBoot(ctx context.Context) Boot {
	b := Boot{Refused: []string{}}
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		b.Said = err.Error()
		return b
	}
	run := exec.CommandContext(ctx, self, "run", "--report", "/dev/stdout", "--", "true")
	// A proxy's name is private, and this VM reaches nothing.
	run.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.Contains(strings.ToLower(setting), "_proxy=") })
	var said strings.Builder
	run.Stderr = &said
	written, err := run.Output()
	b.Worked, b.Said = err == nil, strings.TrimSpace(said.String())

	var report struct {
		Blocked []audit.Event `json:"blocked"`
	}
	_ = json.Unmarshal(written, &report) // A run that fails early writes none.
	for _, event := range report.Blocked {
		if event.Kind == audit.EventViolation {
			b.Refused = append(b.Refused, event.Reason)
		}
	}
	return b
}

var (
	// absolutePath matches one, with what comes before it.
	absolutePath = regexp.MustCompile("(^|[\\s\"'`(=])(/[^\\s\"'`:,;)]+)")
	systemPath   = regexp.MustCompile(`^/(bin|sbin|lib|lib64|usr|etc|dev|proc|sys)(/|$)`)
)

// anonymiser returns a function that takes out of a text the user's name, the host's, and all but the last name of any path that is not the system's.
func anonymiser() func(string) string {
	home, _ := os.UserHomeDir() // Without one, there is none to hide.
	host, _ := os.Hostname()    // Likewise.
	private := []string{host}
	if me, err := user.Current(); err == nil && me.Uid != "0" {
		private = append(private, me.Username)
	}
	return func(text string) string { return anonymise(text, []string{os.Getenv("QUOLL_HOME"), home}, private) }
}

// anonymise takes folders by name too, since theirs may have spaces.
func anonymise(text string, folders, names []string) string {
	for _, folder := range folders {
		if len(folder) > 1 {
			text = strings.ReplaceAll(text, folder, "/HOME")
		}
	}
	text = absolutePath.ReplaceAllStringFunc(text, func(match string) string {
		before, path, _ := strings.Cut(match, "/")
		if systemPath.MatchString("/" + path) {
			return match
		}
		return before + ".../" + filepath.Base(path)
	})
	for _, name := range names {
		if name != "" && name != "quoll" {
			text = regexp.MustCompile(`\b`+regexp.QuoteMeta(name)+`\b`).ReplaceAllString(text, "NAME")
		}
	}
	return text
}
