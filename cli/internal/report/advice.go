package report

import (
	"time"

	"quoll/internal/hint"
)

// Warn says what has gone wrong, if anything has, for a command that goes on all the same.
func Warn(err error) {
	if err != nil {
		Say("warning: " + err.Error())
	}
}

// Advise is Say for a message that comes with a next step.
func Advise(message, nextStep string) {
	Say(hint.New(message, nextStep).Error())
}

// Time formats a time for the user, in their own zone.
func Time(t time.Time) string { return t.Local().Format(time.DateTime) }
