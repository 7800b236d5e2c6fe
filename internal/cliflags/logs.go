package cliflags

import (
	"flag"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
)

// mostVerbose is the highest log level. From 6 on, client-go logs requests, and then their bodies.
const mostVerbose = zapcore.Level(-5)

// Logs holds the --zap- flags.
type Logs struct{ zap zap.Options }

func (f *Logs) bind(flags *pflag.FlagSet) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	f.zap.BindFlags(set)
	flags.AddGoFlagSet(set)
}

// Install makes the logger the one of controller-runtime and client-go too.
func (f *Logs) Install() logr.Logger {
	if f.zap.Level != nil && f.zap.Level.Enabled(mostVerbose) {
		f.zap.Level = mostVerbose
	}
	if f.zap.StacktraceLevel == nil {
		// Our errors say what failed; a stack trace would only bury that.
		f.zap.StacktraceLevel = zapcore.DPanicLevel
	}
	logger := zap.New(zap.UseFlagOptions(&f.zap))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	return logger
}
