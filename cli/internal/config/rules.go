package config

import (
	"cmp"
	"fmt"
	"slices"

	"quoll/cli/internal/config/httprule"
)

// GitRulePrefix starts the name of each rule that a repository stands for.
const GitRulePrefix = httprule.GitRulePrefix

// An Author is who makes the guest's commits.
type Author struct {
	Name  string `json:"name"`
	Email string `json:"email"`
}

// NoAuthor makes the commits of a user whose git has no name or email.
var NoAuthor = Author{Name: "Quoll", Email: "quoll@quoll.invalid"}

// Rules returns those that were written, those that repositories stand for, and the storage rules.
func (s Spec) Rules() []Rule {
	rules := slices.Clone(s.HTTP)
	for _, repository := range s.Git {
		rules = append(rules, repository.Rules()...)
	}
	return append(rules, s.storageRules()...)
}

func (l Layer) addRules(s *Spec) error {
	for i, table := range l.http {
		rule, err := table.Parse()
		if err != nil {
			return fmt.Errorf("%s: [[http]]: %w", l.File.Where("http", i), err)
		}
		rule.Name = cmp.Or(rule.Name, fmt.Sprint("rule ", len(s.HTTP)+1))
		s.HTTP = append(s.HTTP, rule)
	}
	return nil
}
