package store

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
)

// This file reads version 1 of a trust record. Each of its sentences is "KEY VALUE" or "KEY VALUE: MEANING", where
// VALUE is a quoted Go string unless it is one plain word. Only for a CA and an HTTP rule does MEANING hold data.

const quotedString = `"(?:[^"\\]|\\.)*"`

var (
	quotedStrings = regexp.MustCompile(quotedString)
	caMeaning     = regexp.MustCompile(`^whoever has this CA \(([0-9a-f]+)\) `)
	ruleMeaning   = regexp.MustCompile(fmt.Sprintf(
		`^it can make the requests of (%[1]s): methods \[((?:%[1]s ?)*)\], paths \[((?:%[1]s ?)*)\], (\d+) a minute`,
		quotedString))
)

func parseTrustSentences(sentences []string) ([]setting.Item, error) {
	var items []setting.Item
	for _, sentence := range sentences {
		item, err := parseTrustSentence(sentence)
		if err != nil {
			return nil, fmt.Errorf("cannot read the line %q: %w", sentence, err)
		}
		items = append(items, item)
	}
	return items, nil
}

func parseTrustSentence(sentence string) (setting.Item, error) {
	key, rest, found := strings.Cut(sentence, " ")
	if !found {
		return setting.Item{}, errors.New("it has no value")
	}
	value, meaning, err := cutValue(rest)
	if err != nil {
		return setting.Item{}, err
	}
	item := setting.Item{Key: setting.Key(key), Value: value}
	switch item.Key {
	case config.KeyCA:
		item.Detail, err = parseCAMeaning(meaning)
	case config.KeyHTTP:
		item.Detail, err = parseRuleMeaning(value, meaning)
	}
	return item, err
}

func cutValue(text string) (value, meaning string, _ error) {
	if !strings.HasPrefix(text, `"`) {
		value, meaning, _ = strings.Cut(text, ": ")
		return value, meaning, nil
	}
	quoted, err := strconv.QuotedPrefix(text)
	if err != nil {
		return "", "", err
	}
	value, err = strconv.Unquote(quoted)
	return value, strings.TrimPrefix(text[len(quoted):], ": "), err
}

func parseCAMeaning(meaning string) (fingerprint string, _ error) {
	match := caMeaning.FindStringSubmatch(meaning)
	if match == nil {
		return "", errors.New("it has no fingerprint")
	}
	return match[1], nil
}

func parseRuleMeaning(origin, meaning string) (detail string, _ error) {
	match := ruleMeaning.FindStringSubmatch(meaning)
	if match == nil {
		return "", errors.New("it describes no rule")
	}
	name, nameErr := strconv.Unquote(match[1])
	methods, methodsErr := unquoteAll(match[2])
	paths, pathsErr := unquoteAll(match[3])
	perMinute, rateErr := strconv.ParseUint(match[4], 10, 32)
	if err := errors.Join(nameErr, methodsErr, pathsErr, rateErr); err != nil {
		return "", err
	}
	rule := config.Rule{Name: name, Origin: origin, Methods: methods, Paths: paths, PerMinute: uint32(perMinute)}
	return rule.Detail(), nil
}

func unquoteAll(list string) ([]string, error) {
	var texts []string
	for _, quoted := range quotedStrings.FindAllString(list, -1) {
		text, err := strconv.Unquote(quoted)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}
