package config

import (
	"fmt"
	"testing"
	"time"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{
		"18m": "18m0s", "18mo": "552d", "1y6mo": "552d", "7y": "2557d", "84mo": "2557d", "1mo": "31d", "2w": "14d",
		"400d": "400d", "1d12h": "36h0m0s", "1.5h": "1h30m0s", "200y": "73050d",
		"": "", "0d": "", "-1h": "", "1d-1h": "", "7": "", "7 years": "", "1.5y": "", "6mo1y": "", "201y": "", "999999y": "", "1d\n": "",
	} {
		got, err := ParseDuration(text)
		if (err != nil) != (want == "") || (err == nil && Duration(got).String() != want) {
			t.Errorf("%q: got %v, %v; want %q", text, Duration(got), err, want)
		}
	}
}

func TestMonthsAreNeverShorterThanOnTheCalendar(t *testing.T) {
	for months := 1; months <= 120; months++ {
		span, _ := ParseDuration(fmt.Sprint(months, "mo"))
		for from := time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC); from.Year() < 2028; from = from.AddDate(0, 1, 0) {
			if short := from.AddDate(0, months, 0).Sub(from) - span; short > 0 {
				t.Fatalf("%d months from %v are %v short", months, from, short)
			}
		}
	}
}
