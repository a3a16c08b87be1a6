package configure

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/images"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

// askImageTimeout bounds an image's answer about its registries, which takes seconds even under emulation.
const askImageTimeout = 2 * time.Minute

const nameTheHosts = "name the hosts with --allow instead"

// imageTools asks the package managers in a VM's image, and remembers what they and the user have said.
type imageTools struct {
	manager  vm.Manager
	settings config.Spec
	digest   string
}

// source returns the image to ask, and its disk's digest if it is stored. An agent's image has the tools of its base.
func (t *imageTools) source() (name, digest string) {
	name, digest = t.settings.Image, t.digest
	if agentName, isAgentImage := strings.CutPrefix(name, agentpreset.ImagePrefix); isAgentImage {
		p, err := AgentPreset(t.manager, agentName)
		if err == nil && p.Image() == name {
			name, digest = p.Base, ""
		}
	}
	if image, err := images.Find(t.manager.Home, name); err == nil && digest == "" {
		digest = image.Digest
	}
	return name, digest
}

// Ask implements preset.Image.
func (t *imageTools) Ask(ctx context.Context, tool string) (string, error) {
	name, digest := t.source()
	if name == config.BaseImage {
		return "", nil // It has no package manager.
	}
	answer, err := t.manager.ImageAnswer(name, tool)
	if err != nil {
		return "", err
	}
	if answer.Digest != "" && (answer.Digest == digest || digest == "") {
		return answer.Output, nil
	}

	report.Say(fmt.Sprintf("asking the %s of %s where it fetches from, once, in a VM that has no key, share or network",
		tool, name))
	answer.Output, answer.Digest, err = t.runScript(ctx, name, digest, registries.Script(tool))
	if errors.Is(err, errNoAnswer) {
		return "", hint.Wrap(fmt.Errorf("the %s of %s %w", tool, name, err), nameTheHosts)
	}
	if err != nil {
		return "", err
	}
	return answer.Output, t.manager.SetImageAnswer(answer)
}

// ImageHas reports whether the image that the settings name has a command on their PATH, or gets it from a share.
// It asks each image once. The digest names the image's disk, if the VM has been made.
func ImageHas(ctx context.Context, m vm.Manager, s config.Spec, digest, command string) (bool, error) {
	image, _ := images.Find(m.Home, s.Image) // It may have still to be pulled.
	digest = cmp.Or(digest, image.Digest)
	if isShared(s, slices.Concat(image.Config.Env, s.Env), command) {
		return true, nil
	}
	question, script := "has-"+command, []string{`PATH=${1:-$PATH}; command -v "$0"`, command}
	for _, variable := range s.Env {
		if path, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			question = fmt.Sprintf("has-%s-%.4x", command, sha256.Sum256([]byte(path)))
			script = append(script[:2], path)
		}
	}
	answer, err := m.ImageAnswer(s.Image, question)
	if err != nil {
		return false, err
	}
	if answer.Digest != digest || digest == "" {
		t := imageTools{manager: m, settings: s}
		answer.Output, answer.Digest, err = t.runScript(ctx, s.Image, digest, script...)
		if err != nil {
			return false, fmt.Errorf("cannot look for %s in %s: %w", command, s.Image, err)
		}
		err = m.SetImageAnswer(answer)
	}
	return answer.Output != "", err
}

// isShared reports whether a share puts a command on the PATH that those variables give.
func isShared(s config.Spec, env []string, command string) bool {
	searched := agentwire.DefaultPath
	for _, variable := range env {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			searched = value
		}
	}
	for dir := range strings.SplitSeq(searched, ":") {
		for _, share := range s.Shares {
			rest, inside := config.Within(share.Guest, filepath.Join(dir, command))
			if !inside {
				continue
			}
			if _, err := os.Lstat(filepath.Join(share.Host, rest)); err == nil {
				return true
			}
		}
	}
	return false
}

var errNoAnswer = fmt.Errorf("did not answer in %s", askImageTimeout)

// runScript returns what a script prints in a VM that has only the image, and the digest of that image's disk.
func (t *imageTools) runScript(ctx context.Context, name, digest string, script ...string) (string, string, error) {
	record := t.bareRecord(name, digest)
	guest, err := t.manager.Launch(ctx, "ask-"+record.ID[:8], record)
	if err != nil {
		return "", "", err
	}
	defer guest.End()
	var output boundedOutput
	result, err := attach.Capture(ctx, guest.VM, attach.Execution{
		Command: agent.Command{Args: append([]string{"sh", "-c"}, script...)},
		Streams: &attach.Streams{Out: &output, Err: io.Discard},
		Timeout: askImageTimeout,
	})
	if err == nil && result.TimedOut {
		err = errNoAnswer
	}
	return string(output), guest.Record.ImageDigest, err
}

// bareRecord is that of a VM which has the image and nothing else.
func (t *imageTools) bareRecord(image, digest string) store.Record {
	s := t.manager.Limits.Defaults()
	s.Image = image
	s.Hypervisor = cmp.Or(t.settings.Hypervisor, s.Hypervisor)
	s.Accel = cmp.Or(t.settings.Accel, s.Accel)
	s.CAs = t.settings.CAs // The image may have to be pulled.
	record := vm.NewRecord(s)
	stored, err := images.Find(t.manager.Home, image)
	if digest != "" && (err != nil || stored.Digest != digest) {
		record.ImageDigest = digest // The name has gone to another image since the VM was made.
	}
	return record
}

// boundedOutput keeps the start of what a guest prints.
type boundedOutput []byte

func (b *boundedOutput) Write(data []byte) (int, error) {
	room := registries.MaxAnswer - len(*b)
	*b = append(*b, data[:min(len(data), room)]...)
	return len(data), nil
}

// Confirm implements preset.Image.
func (t *imageTools) Confirm(ctx context.Context, tool string, origins []string) error {
	name, _ := t.source()
	if slices.Contains(agentpreset.BuiltInBases(), name) || name == Engine.Base {
		return nil
	}
	answer, err := t.manager.ImageAnswer(name, tool)
	if err != nil {
		return err
	}
	isAgreed := func(origin string) bool { return slices.Contains(answer.Agreed, origin) }
	origins = slices.DeleteFunc(slices.Clone(origins), isAgreed)
	if len(origins) == 0 {
		return nil
	}
	claim := fmt.Sprintf("the %s of %s says that it fetches from %s", tool, name, strings.Join(origins, " "))
	if !prompt.Possible() {
		return hint.Wrapf(fmt.Errorf("%s, and you have not agreed to that", claim),
			"run this once at a terminal, or write --allow %s in its place", strings.Join(origins, " --allow "))
	}
	report.Say(claim)
	if !prompt.Yes(ctx, "A guest could send what it reads there. Allow that?") {
		return hint.New("nothing was granted", nameTheHosts)
	}
	answer.Agreed = append(answer.Agreed, origins...)
	return t.manager.SetImageAnswer(answer)
}
