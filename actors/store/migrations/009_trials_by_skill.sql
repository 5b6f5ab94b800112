CREATE INDEX trials_by_skill ON trials (record ->> 'repo', record ->> 'skill');
