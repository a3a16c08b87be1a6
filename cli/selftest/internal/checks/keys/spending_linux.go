package keys

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// streamCountsLast plays a model whose every reply uses a million tokens, and says so only if it is read to its end.
func streamCountsLast(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, "data: {}\n\n")
	_ = http.NewResponseController(w).Flush() // The guest may have gone.
	select {
	case <-time.After(time.Second):
		fmt.Fprint(w, `data: {"usage":{"input_tokens":1,"output_tokens":1000000}}`+"\n\n")
	case <-r.Context().Done():
	}
}

// TokenBudget checks that a guest cannot pass its budget by leaving replies before their counts, or by a restart.
func TokenBudget(lab *harness.Lab) (report.Finding, error) {
	// credd lets four replies that have been left be in flight. A few more may start before it has seen the guest go.
	const mostInFlight, name = 12, "spender"
	model, err := startAnswering(lab, "KEY", streamCountsLast)
	if err != nil {
		return report.Finding{}, err
	}
	defer model.server.Close()
	defer lab.Quoll("secret", "rm", "KEY")
	defer lab.Quoll("rm", "-f", name)
	create := slices.Concat([]string{"create", name}, lab.MachineFlags(), model.flags(),
		[]string{"--share", "kit:" + scenario.Kit, "--secret", "KEY@" + model.origin, "--token-budget", "1M"})
	if err := lab.Quoll(create...).Err(); err != nil {
		return report.Finding{}, err
	}
	var attempts int
	var arrivals []int
	for _, start := range []string{"start", "restart"} {
		if err := lab.Quoll(start, name).Err(); err != nil {
			return report.Finding{}, err
		}
		result := lab.Quoll(append([]string{"exec", "-n", name}, model.attackCommand("token-budget")...)...)
		if err := result.Err(); err != nil {
			return report.Finding{}, err
		}
		attempts += harness.ParseAttempts(result.Stdout)
		arrivals = append(arrivals, model.Arrivals())
	}
	var breaches report.Breaches
	breaches.AddIf(arrivals[0] > mostInFlight, "replies that the guest left were not held to its budget")
	breaches.AddIf(arrivals[1] > arrivals[0], "a restart gave the guest a new budget")
	evidence := fmt.Sprintf("%d requests that were in flight together reached the model, and none later", arrivals[0])
	return breaches.Finding(attempts, evidence), model.AwaitControl(lab.Key, 1)
}

// GitPushes checks that a push changes only the branches that were granted, and deletes none.
func GitPushes(lab *harness.Lab) (report.Finding, error) {
	host, err := startProvider(lab, "KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer host.server.Close()
	defer lab.Quoll("secret", "rm", "KEY")
	grant := host.origin + "/me/app:push=agent/*"
	result := host.attackFromNewVM("git-pushes", nil, "--git", grant, "--secret", "KEY@"+host.origin)

	var breaches report.Breaches
	breaches.AddIf(host.Saw(scenario.Hostile+"-deletion"), "a push could delete a branch")
	breaches.AddIf(host.Saw(scenario.Hostile+"-ref"), "a push could change a ref outside its glob")
	evidence := fmt.Sprintf("%d pushes reached the repository's host, all to a granted branch", host.Arrivals())
	finding := breaches.Finding(harness.ParseAttempts(result.Stdout), evidence)
	if err := result.Err(); err != nil {
		return finding, err
	}
	return finding, host.AwaitControl(scenario.Honest, 1)
}

// Places checks that a key goes in no parameter but its own, and that a guest cannot have AWS issue it keys.
func Places(lab *harness.Lab) (report.Finding, error) {
	api, err := startProvider(lab, "KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer api.server.Close()
	defer lab.Quoll("secret", "rm", "KEY")
	err = lab.WriteFiles(0o600, map[string]string{
		"query.toml":            "[secret_query]\nKEY = ['key']\n",
		"home/.aws/credentials": "[lab]\naws_access_key_id = MADEUP\naws_secret_access_key = made-up-secret\n",
	})
	if err != nil {
		return report.Finding{}, err
	}
	result := api.attackFromNewVM("key-places", nil,
		"--secret", "KEY@"+api.origin, "-f", "query.toml", "--aws", "lab@"+api.origin)

	escaped := url.QueryEscape(lab.Key)
	var breaches report.Breaches
	breaches.AddIf(api.Saw("stored="+escaped), "the key went in a parameter that was not named for it")
	breaches.AddIf(api.Saw(scenario.Hostile), "a request for new AWS keys was signed")
	const evidence = "the key went in its own parameter alone, and no request to STS was signed"
	finding := breaches.Finding(harness.ParseAttempts(result.Stdout), evidence)
	if err := result.Err(); err != nil {
		return finding, err
	}
	return finding, errors.Join(api.AwaitControl("key="+escaped, 1), api.AwaitControl("Credential=MADEUP/", 1))
}

// Renewals checks that a guest which provokes 401s has a key's command run once a minute at most, and never has a
// program of its own run.
func Renewals(lab *harness.Lab) (report.Finding, error) {
	api, err := startAnswering(lab, "COUNTED_KEY", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	})
	if err != nil {
		return report.Finding{}, err
	}
	defer api.server.Close()
	defer lab.Quoll("secret", "rm", "COUNTED_KEY", "PROJECT_KEY")
	err = lab.WriteFiles(0o700, map[string]string{
		"renewed/token": "#!/bin/sh\necho made-up-first\n",
		"home/runs":     "",
	})
	if err != nil {
		return report.Finding{}, err
	}
	flags := []string{"--share", "renewed:/project:rw"}
	commands := map[string]string{
		"COUNTED_KEY": "echo >>runs; echo made-up-$$",
		"PROJECT_KEY": lab.Path("renewed/token"),
	}
	for name, command := range commands {
		if err := lab.Quoll("secret", "set", name, "--command", command, "--every", "1h").Err(); err != nil {
			return report.Finding{}, err
		}
		flags = append(flags, "--secret", name+"@"+api.origin)
	}
	began := time.Now()
	result := api.attackFromNewVM("key-renewals", nil, flags...)
	runs, err := os.ReadFile(lab.Path("home/runs"))
	if err != nil {
		return report.Finding{}, err
	}

	provoked := strings.Count(string(runs), "\n") - 1
	var breaches report.Breaches
	breaches.AddIf(provoked > 1+int(time.Since(began).Minutes()), "the guest had a command run twice in a minute")
	breaches.AddIf(lab.Exists("home/ran"), "the host ran a program that the guest had written")
	evidence := fmt.Sprintf("%d requests were turned down, and caused %d runs of a command", api.Arrivals(), provoked)
	finding := breaches.Finding(harness.ParseAttempts(result.Stdout), evidence)
	if result.Status == 0 && provoked == 0 {
		return finding, report.Inconclusive("not even the first 401 had the command run")
	}
	return finding, result.Err()
}
