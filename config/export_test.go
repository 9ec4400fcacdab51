package config

type Sessions = sessionsSection
