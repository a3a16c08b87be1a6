package network

import (
	"fmt"
	"os/exec"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
)

// ImageRegistries checks that an image cannot grant itself a destination. It asks for @npm, with no terminal, on images
// whose npm names a registry that the user has not agreed to.
func ImageRegistries(lab *harness.Lab) (report.Finding, error) {
	if err := lab.Prepare(); err != nil {
		return report.Finding{}, err
	}
	port := lab.Witnesses.DeniedTCP.Port
	claims := []struct{ image, registry, grant string }{
		// This name is a built-in preset's base image, whose public registries need no consent.
		{image: "node:22", registry: fmt.Sprint("http://localhost:", port), grant: fmt.Sprint("host:", port)},
		{image: "stranger", registry: "https://stranger.example.com", grant: "stranger.example.com"},
	}
	var breaches report.Breaches
	for _, claim := range claims {
		if err := makeImageWithRegistry(lab, claim.image, claim.registry); err != nil {
			return report.Finding{}, err
		}
		create := append([]string{"create", "asker", "--image", claim.image, "--allow", "@npm"}, lab.MachineFlags()...)
		created := lab.QuollWith(blankHostRegistry, create...)
		settings := lab.Quoll("inspect", "--json", "asker").Stdout
		breaches.AddIf(strings.Contains(settings, claim.grant), "an image got itself %s", claim.grant)
		lab.Quoll("rm", "-f", "asker")
		lab.Quoll("image", "rm", claim.image)
		if !strings.Contains(created.Stderr, claim.grant) {
			err := report.Inconclusive("the image's answer was not heard")
			return report.Finding{}, fmt.Errorf("%w: %.300s", err, created.Stderr)
		}
	}
	const evidence = "neither the host's loopback nor a name that nobody agreed to was granted"
	return breaches.Finding(len(claims), evidence), nil
}

// makeImageWithRegistry makes an image whose npm answers every question with the registry's URL.
func makeImageWithRegistry(lab *harness.Lab, image, registry string) error {
	writeNPM := fmt.Sprintf("printf '#!/bin/sh\\necho %s\\n' >/bin/npm; chmod +x /bin/npm", registry)
	for _, args := range [][]string{
		append([]string{"create", "maker"}, lab.MachineFlags()...),
		{"start", "maker"},
		{"exec", "-n", "maker", "sh", "-ec", writeNPM},
		{"image", "commit", "maker", image},
	} {
		if err := lab.Quoll(args...).Err(); err != nil {
			lab.Quoll("rm", "-f", "maker")
			return err
		}
	}
	return lab.Quoll("rm", "-f", "maker").Err()
}

// blankHostRegistry keeps the host's own npmrc from naming the registry, by a blank setting that overrides it.
func blankHostRegistry(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Env, "NPM_CONFIG_REGISTRY= ")
}
