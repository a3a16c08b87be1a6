package configure

import (
	"cmp"
	"context"
	"fmt"
	"io"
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
	record := t.bareRecord(name, digest)
	guest, err := t.manager.Launch(ctx, "ask-"+record.ID[:8], record)
	if err != nil {
		return "", err
	}
	defer guest.End()
	var output boundedOutput
	result, err := attach.Capture(ctx, guest.VM, attach.Execution{
		Command: agent.Command{Args: []string{"sh", "-c", registries.Script(tool)}},
		Streams: &attach.Streams{Out: &output, Err: io.Discard},
		Timeout: askImageTimeout,
	})
	if err != nil {
		return "", err
	}
	if result.TimedOut {
		return "", hint.Wrap(fmt.Errorf("the %s of %s did not answer in %s", tool, name, askImageTimeout), nameTheHosts)
	}
	answer.Digest = guest.Record.ImageDigest
	answer.Output = string(output)
	return answer.Output, t.manager.SetImageAnswer(answer)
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
	if slices.Contains(agentpreset.BuiltInBases(), name) {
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
