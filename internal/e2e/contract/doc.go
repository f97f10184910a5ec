// Package contract tests Sluice from outside, as a program that publishes
// requests meets it: the subjects, the limits and the promises about gates,
// crashes and policy revisions. It holds tests only.
package contract
