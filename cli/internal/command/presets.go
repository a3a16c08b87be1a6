package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/agents"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/images"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/policy/grant"
	"quoll/schemas/agent"
)

// askImageTimeout bounds an image's answer about its registries, which takes seconds even under emulation.
const askImageTimeout = 2 * time.Minute

// presets expands the presets of a VM with those settings. The digest names its image's disk, if it has been made.
func (h home) presets(s config.Spec, digest string) preset.Machine {
	return preset.Machine{Host: h.host(s), File: h.ConfigPath("presets.toml"), Image: &imageTools{home: h, vm: s, digest: digest}}
}

func (h home) host(s config.Spec) registries.Host {
	return registries.Host{State: h.DataFolder(), Projects: projects(s)}
}

// expand gives grants their one spelling, and says what each preset stands for.
func (h home) expand(ctx context.Context, presets preset.Machine, texts []string) (preset.Result, error) {
	all := preset.Result{Grants: []string{}}
	for _, text := range texts {
		if !preset.Is(text) {
			g, err := grant.Parse(text)
			if err != nil {
				return all, err
			}
			all.Grants = config.Union(all.Grants, g.String())
			continue
		}
		result, err := presets.Expand(ctx, text)
		if err != nil {
			return all, err
		}
		result.Mirrors, result.StorageRules = h.limits.CapMirrors(result.Mirrors), h.limits.CapStorageRules(result.StorageRules)
		if text = strings.TrimSpace(text); result.String() != text {
			report.Say(fmt.Sprintf("%s is %s", text, result))
		}
		for _, warning := range result.Warnings {
			report.Say("warning: " + warning)
		}
		all.Add(result)
	}
	return all, nil
}

// expanded puts what they stand for in the place of a VM's presets.
func (h home) expanded(ctx context.Context, presets preset.Machine, s config.Spec) (config.Spec, error) {
	result, err := h.expand(ctx, presets, s.Allow)
	s.Allow = []string{}
	result.GrantTo(&s)
	return s, err
}

// imageTools asks the package managers in a VM's image, and remembers what they and the user have said.
type imageTools struct {
	home   home
	vm     config.Spec
	digest string
}

// source returns the image to ask, and its disk's digest if it is stored. An agent's image has the tools of its base.
func (t *imageTools) source() (name, digest string) {
	name, digest = t.vm.Image, t.digest
	if agentName, isAgents := strings.CutPrefix(name, agents.ImagePrefix); isAgents {
		if p, err := t.home.agentPreset(agentName); err == nil && p.Image() == name {
			name, digest = p.Base, ""
		}
	}
	if image, err := images.Find(t.home.Home, name); err == nil && digest == "" {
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
	answer, err := t.home.ImageAnswer(name, tool)
	if err != nil {
		return "", err
	}
	if answer.Digest != "" && (answer.Digest == digest || digest == "") {
		return answer.Output, nil
	}

	report.Say(fmt.Sprintf("asking the %s of %s where it fetches from, once, in a VM that has no key, share or network", tool, name))
	s := t.home.limits.Defaults()
	s.Image, s.Hypervisor, s.Accel = name, cmp.Or(t.vm.Hypervisor, s.Hypervisor), cmp.Or(t.vm.Accel, s.Accel)
	s.CAs = t.vm.CAs // The image may have to be pulled.
	record := store.Record{ID: newID(), Created: time.Now().UTC(), Ephemeral: true, Settings: s}
	if stored, err := images.Find(t.home.Home, name); digest != "" && (err != nil || stored.Digest != digest) {
		record.ImageDigest = digest // The name has gone to another image since the VM was made.
	}
	var e ephemeral
	defer e.end()
	if err := e.launch(ctx, t.home, "ask-"+record.ID[:8], record); err != nil {
		return "", err
	}
	var output boundedOutput
	result, err := attach.Capture(ctx, e.Claim.VM, attach.Session{
		Command: agent.Command{Args: []string{"sh", "-c", registries.Script(tool)}},
		Streams: &attach.Streams{Out: &output, Err: io.Discard},
		Timeout: askImageTimeout,
	})
	if err != nil {
		return "", err
	} else if result.TimedOut {
		return "", fmt.Errorf("the %s of %s did not answer in %s\nhint: name the hosts with --allow instead", tool, name, askImageTimeout)
	}
	answer.Digest, answer.Output = e.Record.ImageDigest, string(output)
	return answer.Output, t.home.SetImageAnswer(answer)
}

// boundedOutput keeps the start of what a guest prints.
type boundedOutput []byte

func (b *boundedOutput) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), registries.MaxAnswer-len(*b))]...)
	return len(p), nil
}

// Confirm implements preset.Image.
func (t *imageTools) Confirm(ctx context.Context, tool string, origins []string) error {
	name, _ := t.source()
	if slices.Contains(agents.BuiltInBases(), name) {
		return nil
	}
	answer, err := t.home.ImageAnswer(name, tool)
	if err != nil {
		return err
	}
	origins = slices.DeleteFunc(slices.Clone(origins), func(origin string) bool { return slices.Contains(answer.Agreed, origin) })
	if len(origins) == 0 {
		return nil
	}
	claim := fmt.Sprintf("the %s of %s says that it fetches from %s", tool, name, strings.Join(origins, " "))
	if !prompt.Possible() {
		return fmt.Errorf("%s, and you have not agreed to that\nhint: run this once at a terminal, or write --allow %s in its place",
			claim, strings.Join(origins, " --allow "))
	}
	report.Say(claim)
	if !prompt.Yes(ctx, "A guest could send what it reads there. Allow that?") {
		return errors.New("nothing was granted\nhint: name the hosts with --allow instead")
	}
	answer.Agreed = append(answer.Agreed, origins...)
	return t.home.SetImageAnswer(answer)
}

// agentPreset finds a preset of `quoll agent`, built in or in the user's own file.
func (h home) agentPreset(name string) (agents.Preset, error) {
	path := h.ConfigPath("agents.toml")
	own, err := h.host(config.Spec{}).Read(path)
	if err != nil {
		return agents.Preset{}, err
	}
	return agents.Find(name, path, own)
}

// projects are the folders that this VM's guest can write, and the caller's, which another's may have.
// The caller's is none if it is the home folder, lies above that, or is one of its hidden folders.
func projects(s config.Spec) hosttool.Projects {
	folders := s.WritableFolders()
	for _, share := range s.Clones() {
		folders = append(folders, share.Host)
	}
	userHome, _ := filepath.EvalSymlinks(os.Getenv("HOME"))
	here, err := realFolder()
	_, above := config.Within(here, userHome)
	if rest, _ := config.Within(userHome, here); err == nil && !above && here != "/" && (!strings.HasPrefix(rest, ".") || strings.HasPrefix(rest, "..")) {
		folders = append(folders, here)
	}
	return folders
}
