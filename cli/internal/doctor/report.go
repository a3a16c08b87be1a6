package doctor

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"quoll/internal/audit"
)

// bootTimeout is far longer than an emulated guest takes to boot.
const bootTimeout = 5 * time.Minute

// Report is what a maintainer needs to know of a host on which Quoll fails. It says nothing of the user's VMs,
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

// Boot is how one `quoll run -- true` went.
type Boot struct {
	Worked bool `json:"worked"`
	// Stderr is what the command printed on stderr.
	Stderr string `json:"said"`
	// Refused are the system calls for which a jail killed its process.
	Refused []string `json:"refused"`
}

var prettyName = regexp.MustCompile(`(?m)^PRETTY_NAME="?([^"\n]*)`)

// NewReport checks the host and its jails, and boots two VMs that are given nothing.
// The second starts from the template that the first has saved.
func NewReport(ctx context.Context, in Input, version string) Report {
	r := Report{Version: version, Platform: runtime.GOOS + "/" + runtime.GOARCH, Libraries: qemuLibraries(ctx)}
	if found := prettyName.FindStringSubmatch(readSetting("/", "etc/os-release")); found != nil {
		r.System = found[1]
	}
	private := findPrivateNames()
	withoutVMs := Input{Home: in.Home, Limits: in.Limits, LimitsErr: in.LimitsErr}
	for _, finding := range checkHostAndJails(ctx, withoutVMs).findings {
		finding.Text = private.redact(finding.Text)
		finding.Remedy = private.redact(finding.Remedy)
		r.Findings = append(r.Findings, finding)
	}
	for range 2 {
		b := tryBoot(ctx)
		b.Stderr = private.redact(b.Stderr)
		r.Boots = append(r.Boots, b)
	}
	return r
}

// qemuLibraries asks the dynamic loader, as ldd does. If QEMU is missing or broken, the findings say so.
func qemuLibraries(ctx context.Context) []string {
	names := []string{}
	qemu, err := findQEMU()
	if err != nil {
		return names
	}
	trace := exec.CommandContext(ctx, qemu, "--version")
	trace.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
	output, _ := trace.Output() // What it has printed before a failure is still of use.
	for line := range strings.Lines(string(output)) {
		if name, _, found := strings.Cut(line, " => "); found {
			names = append(names, filepath.Base(strings.TrimSpace(name)))
		}
	}
	slices.Sort(names)
	return names
}

func tryBoot(ctx context.Context) Boot {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return Boot{Stderr: err.Error(), Refused: []string{}}
	}
	run := exec.CommandContext(ctx, self, "run", "--report", "/dev/stdout", "--", "true")
	// A proxy's name is private, and this VM reaches nothing.
	run.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.Contains(strings.ToLower(variable), "_proxy=")
	})
	var stderr strings.Builder
	run.Stderr = &stderr
	runReport, err := run.Output()
	return Boot{Worked: err == nil, Stderr: strings.TrimSpace(stderr.String()), Refused: refusedCalls(runReport)}
}

// refusedCalls returns the jails' violations in the output of `quoll run --report`.
func refusedCalls(runReport []byte) []string {
	var parsed struct {
		Blocked []audit.Event `json:"blocked"`
	}
	_ = json.Unmarshal(runReport, &parsed) // A run that fails early writes no report.
	calls := []string{}
	for _, event := range parsed.Blocked {
		if event.Kind == audit.EventViolation {
			calls = append(calls, event.Reason)
		}
	}
	return calls
}
